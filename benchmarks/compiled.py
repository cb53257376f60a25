"""Times each op beside the same job in `torch.compile`d PyTorch. It needs only torch, and is meant for a GPU."""

import argparse
import functools
import statistics
import sys
import traceback

import torch
from torch.utils import _pytree as pytree

from benchmarks import baselines
from torch_specops.bench import BUILDERS, Contender, HeavyTailedData, Workload, time_interleaved, time_kernels
from torch_specops.testing.calls import written_by

LINE = "{:28}{:>6}{:>12}{:>12}"


def baseline_of(name: str, workload: Workload, backend: str) -> Contender | None:
    if not hasattr(baselines, workload.op):
        return None
    compiled = torch.compile(getattr(baselines, workload.op), backend=backend, fullgraph=True, dynamic=False)
    options = {"greedy": True} if name.endswith("greedy") else {}
    return Contender(functools.partial(compiled, **workload.args, **options), workload.ours().reset)


def require_same_job(workload: Workload, baseline: Contender) -> None:
    """A baseline that computes something else is no baseline. Ties and rounding may move a few entries."""
    results = []
    for contender in (workload.ours(), baseline):
        contender.reset()
        returned = contender.run()
        results.append([workload.args[key].clone() for key in written_by(workload.op)] or pytree.tree_leaves(returned))
    for index, (ours, theirs) in enumerate(zip(*results, strict=False)):
        # Equal bf16 logits are common, and torch.topk orders them in any way.
        if (workload.op, index) != ("token_logprobs", 2):
            agreement = torch.isclose(ours.float(), theirs.float(), rtol=2**-7, atol=1e-4).float().mean().item()
            if agreement < 0.999:
                raise AssertionError(f"the baseline's result {index} agrees in only {agreement:.1%} of entries")


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.compiled", description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="tiny sizes on CPU tensors; the times mean nothing")
    parser.add_argument("--precompile", type=int, nargs=2, metavar=("I", "N"), help="only compile share I of N")
    options = parser.parse_args(argv)
    device, data, batches, backend = torch.device("cuda"), HeavyTailedData(), (32, 256, 1), "inductor"
    if options.tiny:
        # Inductor's C++ for the CPU would take minutes, and show nothing about a GPU.
        device, data, batches, backend = torch.device("cpu"), HeavyTailedData(264, 1, 24), (2,), "eager"
    elif not torch.cuda.is_available():
        parser.error("there is no GPU; --tiny runs without one")

    timer = functools.partial(time_kernels, seconds=0.1)
    if options.tiny or options.precompile:
        timer = functools.partial(time_interleaved, seconds=0, min_rounds=1, warm_up=False)

    def measure(name: str, batch: int) -> list[str]:
        workload = BUILDERS[name](data, batch, device, torch.bfloat16)
        baseline = baseline_of(name, workload, backend)
        if baseline and not name.endswith("sampling"):
            require_same_job(workload, baseline)
        contenders = {"ours": workload.ours(), **({"torch": baseline} if baseline else {})}
        times = timer(contenders, device)
        return [f"{statistics.median(times[side]):,.1f}" if side in times else "none" for side in ("ours", "torch")]

    share, shares = options.precompile or (0, 1)
    failed = False
    if not options.precompile:
        print(LINE.format("op", "batch", "ours us", "torch us"))
    for name, batch in [(name, batch) for batch in batches for name in BUILDERS][share::shares]:
        # One failure must not cost the other measurements of a rare run.
        try:
            cells = measure(name, batch)
        except Exception:
            cells, failed = ["FAILED", f"\n{traceback.format_exc(limit=-3)}"], True
        if not options.precompile or "FAILED" in cells:
            print(LINE.format(name, batch, *cells), flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
