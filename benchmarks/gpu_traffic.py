"""Counts each op's reads and scratch under Triton's interpreter. It must be the first to import Triton."""

# isort: off
from tests.gpu.interpreter import call, speed_up

# isort: on
import torch

from benchmarks.real_data import RealData
from benchmarks.table import Table
from torch_specops.bench import BUILDERS

WORKLOADS = (
    *("decode_step_, everything", "decode_step_, controls", "decode_step_, top-p"),
    *("verify_drafts, sampling", "apply_top_k_top_p_, top-p", "token_logprobs"),
)


def launches_and_reads() -> Table:
    speed_up()
    call.vary_grid = False
    table = Table("Work", "Logits read, times", "Scratch / logits")
    for name in WORKLOADS:
        workload = BUILDERS[name](RealData(), 2, torch.device("cpu"), torch.bfloat16)
        workload.ours().run()
        logits, memory = workload.args["logits"], call.memory
        shares = memory.elements_read["logits"] / logits.numel(), memory.scratch_bytes() / logits.nbytes
        table.add(name, *(f"{share:.2f}" for share in shares))
    return table
