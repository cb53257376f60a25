"""The plan, and the step's last launch without its logprobs."""

import torch

from torch_specops.triton_kernels.portable.finish import finish_step, prepare_scores
from torch_specops.triton_kernels.portable.launch import Call
from torch_specops.triton_kernels.portable.plan import plan_rows
from torch_specops.triton_kernels.portable.walk import prepare_walk


def finish_shards_(call: Call) -> None:
    call.set(num_rows=len(call["verdicts"]), top_n=None)
    prepare_walk(call)
    prepare_scores(call)
    for name in ("token_logprobs", "ranks", "top_ids", "top_logprobs"):
        call.scratch(name, 0, dtype=torch.float32 if name.endswith("logprobs") else torch.int32)
    plan_rows(call, "max_tokens")
    finish_step(call)
