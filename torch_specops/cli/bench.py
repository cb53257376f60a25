"""`bench`: each op's time against its memory roofline and on a tiny input."""

import argparse
import os
import statistics
import traceback

import torch

from torch_specops.bench import BUILDERS, Contender, HeavyTailedData, SyntheticData, Workload
from torch_specops.bench.timing import ratio, time_interleaved, time_kernels
from torch_specops.cli import CommandError, out_of_memory
from torch_specops.cli.device import describe, usable_device
from torch_specops.limits import MAX_INT32, MAX_VOCAB
from torch_specops.ops import OP_NAMES

_LINE = "{:<28}{:>12}{:>12}  {:<27}{:>8}{:>10}"
_DRAFTS = 5
_RANGES = {
    "batch": (1, MAX_INT32 // (_DRAFTS + 1)),
    "vocab": (16, MAX_VOCAB),
    "history": (16, MAX_INT32),
    "threads": (1, 4096),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--op", action="append", choices=OP_NAMES, metavar="NAME", help="repeatable; default: all")
    parser.add_argument("--dtype", choices=("float32", "float16", "bfloat16"), default="float32")
    parser.add_argument("--batch", type=int, default=32, help="requests, each with 5 drafts")
    parser.add_argument("--also-batch", type=int, nargs="+", default=[], metavar="N", help="further sizes to time")
    parser.add_argument("--vocab", type=int, default=128_256)
    parser.add_argument("--history", type=int, default=4096, help="tokens in each history")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=0.5, help="for each measurement")


def run(args: argparse.Namespace) -> int:
    device = usable_device(args.device)
    batches = [args.batch, *args.also_batch]
    _check_sizes(args, batches)
    torch.set_num_threads(args.threads)
    print(describe(device), flush=True)
    if device.type == "cuda":
        print(_yardsticks(device), flush=True)

    data, dtype = HeavyTailedData(args.vocab, _DRAFTS, args.history), getattr(torch, args.dtype)
    names = [name for name in BUILDERS if not args.op or name.partition(",")[0] in args.op]
    failed = False
    for batch in batches:
        print(f"\n{batch} requests, {args.vocab} {args.dtype} logits, {args.threads} thread(s)")
        print(_LINE.format("op", "ours us", "roofline us", "ours/roofline (quartiles)", "GB/s", "tiny us"), flush=True)
        for name in names:
            # One op's failure must not cost the other timings of a rare run.
            try:
                line = _LINE.format(name, *_op_cells(name, data, batch, device, dtype, args.seconds)).rstrip()
            except Exception as error:
                if out_of_memory(error):
                    raise
                line, failed = f"{name:<28}FAILED\n{traceback.format_exc().rstrip()}", True
            print(line, flush=True)
    return int(failed)


def _check_sizes(args: argparse.Namespace, batches: list[int]) -> None:
    for name, (low, high) in _RANGES.items():
        for value in batches if name == "batch" else [getattr(args, name)]:
            if not low <= value <= high:
                raise CommandError(f"--{name} must be at least {low} and at most {high}, got {value}")
    # Linux may grant more memory than it has, and then kill the process without a word.
    needed = 4 * max(batches) * (args.history + (0 if args.op else (_DRAFTS + 1) * args.vocab))
    if hasattr(os, "sysconf") and needed > (memory := os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")):
        raise CommandError(
            f"the inputs alone take {needed / 1e9:,.0f} GB, and this machine has {memory / 1e9:,.0f}: "
            "lower --batch, --vocab or --history"
        )


def _yardsticks(device: torch.device) -> str:
    large, one = torch.ones(2, 2**26, device=device), torch.ones(1, device=device)
    times = time_kernels({"copy": Contender(lambda: large[1].copy_(large[0])), "empty": Contender(one.zero_)}, device)
    return (
        "Graph replays timed by device events, from a cold cache; 'tiny' is an eager call by the host's clock.\n"
        f"A copy moves {_rate(large.nbytes, times['copy'])} GB/s. "
        f"The smallest kernel takes {_median(times['empty'])} us, which is not taken off."
    )


def _op_cells(
    name: str, data: SyntheticData, batch: int, device: torch.device, dtype: torch.dtype, seconds: float
) -> list[str]:
    workload = BUILDERS[name](data, batch, device, dtype)
    ours, roofline = workload.ours(), workload.roofline()
    times = time_kernels({"ours": ours, **({"roofline": roofline} if roofline else {})}, device, seconds)
    tiny = BUILDERS[name](SyntheticData(16, 2, 16), 2, device, dtype).ours()
    tiny_times = time_interleaved({"tiny": tiny}, device, seconds / 5)["tiny"]
    against = ["", "", ""]
    if roofline:
        rate = _rate(_bytes_moved(workload), times["ours"])
        against = [_median(times["roofline"]), str(ratio(times["ours"], times["roofline"])), rate]
    return [_median(times["ours"]), *against, _median(tiny_times)]


def _bytes_moved(workload: Workload) -> int:
    """The roofline's bytes, twice if the op both reads and writes them."""
    if not (name := workload.fills or workload.reads):
        return 2 * workload.copies
    passes = 2 if workload.reads in workload.written_tensors() else 1
    return passes * int(workload.args[name].nbytes)


def _rate(num_bytes: int, times: list[float]) -> str:
    return f"{num_bytes / statistics.median(times) / 1e3:,.0f}"


def _median(times: list[float]) -> str:
    return f"{statistics.median(times):,.1f}"
