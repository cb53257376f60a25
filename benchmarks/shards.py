"""The sharded step's traffic, and its time beside gathering the logits, with two processes."""

from typing import Any
from unittest import mock

import torch
import torch.distributed as dist

from benchmarks.contests import require_same
from benchmarks.processes import on_processes
from benchmarks.real_data import RealData
from benchmarks.table import Table, median
from torch_specops.bench import BUILDERS, Contender, Workload, ratio, time_interleaved
from torch_specops.distributed import decode_step_, entry

CPU = torch.device("cpu")
# (the workload, the arguments left out of it)
CASES = {
    "Sampling": ("top-p", ["top_p"]),
    "Top-p alone": ("top-p", []),
    "Grammar, penalties, top-k and top-p": ("controls", []),
    "The same, with the top 5 logprobs": ("logprobs", []),
}


def _on_a_rank(args: dict[str, Any]) -> list[object]:
    args = {name: value.clone() if torch.is_tensor(value) else value for name, value in args.items()}
    whole, reset = Workload("decode_step_", args).ours()
    logits, others = args["logits"], {name: value for name, value in args.items() if name != "logits"}
    shard = logits.chunk(2, 1)[dist.get_rank()].contiguous()
    pieces = shard.new_empty(2 * len(shard), shard.shape[1])

    def sharded() -> Any:
        return decode_step_(shard, **others, vocab_start=dist.get_rank() * shard.shape[1], vocab_size=logits.shape[1])

    def gathered() -> Any:
        dist.all_gather_into_tensor(pieces, shard)
        torch.cat(pieces.chunk(2), 1, out=logits)
        return whole()

    with mock.patch.object(entry, "_all_gather", wraps=entry._all_gather) as sent:
        tokens = sharded().new_tokens
    reset()
    require_same(tokens, gathered()[0])
    runs = {"sharded": sharded, "gathered": gathered}
    # A fixed number of rounds, since the ranks must make the same calls.
    times = time_interleaved({name: Contender(run, reset) for name, run in runs.items()}, CPU, 0, min_rounds=9)
    for_each_row = sum(call.args[0].nbytes for call in sent.call_args_list) / len(shard)
    traffic = sent.call_count, f"{for_each_row:.0f}", f"{for_each_row / (logits[0].nbytes / 8):.1%}"
    return [*traffic, median(times["sharded"]), median(times["gathered"]), ratio(times["gathered"], times["sharded"])]


def _every_case(calls: list[dict[str, Any]]) -> list[list[object]]:
    return [_on_a_rank(args) for args in calls]


def against_gathering() -> Table:
    calls = []
    for workload, left_out in CASES.values():
        args = BUILDERS[f"decode_step_, {workload}"](RealData(), 32, CPU, torch.bfloat16).args
        calls.append({name: value for name, value in args.items() if name not in left_out})
    traffic = "Collectives", "Bytes a row and rank", "Of an all-gather over 8"
    table = Table("Work", *traffic, "Sharded, µs", "Gather and step, µs", "Gather and step / sharded")
    for name, cells in zip(CASES, on_processes(2, _every_case, calls)[0], strict=True):
        table.add(name, *cells)
    return table
