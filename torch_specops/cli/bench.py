"""`bench`: each op's time against its memory floor, and on a tiny input."""

import argparse
import statistics

import torch

from torch_specops.backends import backend_for
from torch_specops.bench import BUILDERS, SyntheticData, ratio, time_interleaved
from torch_specops.cli import CommandError
from torch_specops.ops import OP_NAMES

_LINE = "{:<28}{:>12}{:>12}  {:<24}{:>10}"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--op", action="append", choices=OP_NAMES, metavar="NAME", help="repeatable; default: all")
    parser.add_argument("--dtype", choices=("float32", "float16", "bfloat16"), default="float32")
    parser.add_argument("--batch", type=int, default=32, help="requests, each with 5 drafts")
    parser.add_argument("--vocab", type=int, default=128_256)
    parser.add_argument("--history", type=int, default=4096, help="tokens in each history")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=0.5, help="for each measurement")


def run(args: argparse.Namespace) -> int:
    for name, lowest in (("batch", 1), ("vocab", 16), ("history", 16), ("threads", 1)):
        if getattr(args, name) < lowest:
            raise CommandError(f"--{name} must be at least {lowest}")
    try:
        device = torch.empty(0, device=args.device).device
        backend = backend_for(device.type)
    except (RuntimeError, AssertionError, ValueError, ImportError) as error:
        raise CommandError(f"cannot use --device {args.device}: {str(error).splitlines()[0]}") from error
    torch.set_num_threads(args.threads)
    dtype = getattr(torch, args.dtype)
    data, tiny_data = SyntheticData(args.vocab, 5, args.history), SyntheticData(16, 2, 16)
    print(f"{backend} backend on {device}, {args.threads} thread(s), {args.batch} requests, {args.vocab} {args.dtype}")
    print(_LINE.format("op", "ours µs", "floor µs", "ours/floor (quartiles)", "tiny µs"))
    for name, build in BUILDERS.items():
        if args.op and name.partition(",")[0] not in args.op:
            continue
        workload = build(data, args.batch, device, dtype)
        floor = workload.floor()
        times = time_interleaved({"ours": workload.ours(), **({"floor": floor} if floor else {})}, device, args.seconds)
        tiny = time_interleaved({"ours": build(tiny_data, 2, device, dtype).ours()}, device, args.seconds / 5)
        against = (_median(times["floor"]), str(ratio(times["ours"], times["floor"]))) if floor else ("", "")
        print(_LINE.format(name, _median(times["ours"]), *against, _median(tiny["ours"])), flush=True)
    return 0


def _median(times: list[float]) -> str:
    return f"{statistics.median(times):,.1f}"
