"""The sharded step's traffic, and its time beside gathering the logits, with two processes."""

from typing import Any
from unittest import mock

import torch
import torch.distributed as dist
from torch.distributed import _functional_collectives as collectives

from benchmarks.contests import require_same
from benchmarks.processes import ALL_REDUCE_SHARE, on_processes
from benchmarks.real_data import RealData
from benchmarks.table import Table, median
from torch_specops.bench import BUILDERS, Contender, Workload, ratio, time_interleaved
from torch_specops.distributed import decode_step_, entry

CPU = torch.device("cpu")
TOP_K = {"top_k": torch.full((32,), 50, dtype=torch.int32)}
# (the workload, changes to its arguments, max_top_k)
CASES: dict[str, tuple[str, dict[str, Any], int | None]] = {
    "Sampling": ("top-p", {"top_p": None}, None),
    "Top-p alone": ("top-p", {}, None),
    "Top-k and top-p, `max_top_k=64`": ("top-p", TOP_K, 64),
    "The same without the bound": ("top-p", TOP_K, None),
    "Grammar, penalties, top-k and top-p, `max_top_k=64`": ("controls", {}, 64),
    "The same with the top 5 logprobs": ("logprobs", {}, 64),
    "Grammar, penalties, top-k and top-p, no bound": ("controls", {}, None),
}


def _on_a_rank(args: dict[str, Any], max_top_k: int | None) -> list[object]:
    args = {name: value.clone() if torch.is_tensor(value) else value for name, value in args.items()}
    whole, reset = Workload("decode_step_", args).ours()
    logits, others = args["logits"], {name: value for name, value in args.items() if name != "logits"}
    shard = logits.chunk(2, 1)[dist.get_rank()].contiguous()
    pieces = shard.new_empty(2 * len(shard), shard.shape[1])

    def sharded() -> Any:
        start = dist.get_rank() * shard.shape[1]
        return decode_step_(shard, **others, vocab_start=start, vocab_size=logits.shape[1], max_top_k=max_top_k)

    def gathered() -> Any:
        dist.all_gather_into_tensor(pieces, shard)
        torch.cat(pieces.chunk(2), 1, out=logits)
        return whole()

    with (
        mock.patch.object(entry, "_all_gather", wraps=entry._all_gather) as gathers,
        mock.patch.object(collectives, "all_reduce", wraps=collectives.all_reduce) as reduces,
    ):
        tokens = sharded().new_tokens
    reset()
    require_same(tokens, gathered()[0])
    runs = {"sharded": sharded, "gathered": gathered}
    # A fixed number of rounds, since the ranks must make the same calls.
    times = time_interleaved({name: Contender(run, reset) for name, run in runs.items()}, CPU, 0, min_rounds=9)
    sent, summed = (sum(call.args[0].nbytes for call in each.call_args_list) for each in (gathers, reduces))
    for_each_row = (sent + ALL_REDUCE_SHARE * summed) / len(shard)
    traffic = (
        gathers.call_count + reduces.call_count,
        f"{for_each_row:.0f}",
        f"{for_each_row / (logits[0].nbytes / 8):.1%}",
    )
    return [*traffic, median(times["sharded"]), median(times["gathered"]), ratio(times["gathered"], times["sharded"])]


def _every_case(calls: list[tuple[dict[str, Any], int | None]]) -> list[list[object]]:
    return [_on_a_rank(*call) for call in calls]


def against_gathering() -> Table:
    workloads = {workload for workload, _, _ in CASES.values()}
    args = {own: BUILDERS[f"decode_step_, {own}"](RealData(), 32, CPU, torch.bfloat16).args for own in workloads}
    calls = [
        ({name: value for name, value in (args[workload] | changes).items() if value is not None}, max_top_k)
        for workload, changes, max_top_k in CASES.values()
    ]
    traffic = "Collectives", "Bytes a row and rank", "Of an all-gather over 8"
    table = Table("Work", *traffic, "Sharded, µs", "Gather and step, µs", "Gather and step / sharded")
    for name, cells in zip(CASES, on_processes(2, _every_case, calls)[0], strict=True):
        table.add(name, *cells)
    return table
