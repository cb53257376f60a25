"""Times each op against its memory floor and against `torch.compile`d PyTorch, then a whole step.

On a GPU every contender is a replayed graph, starts with a cold cache, and has an empty replay's time taken off.
"""

import argparse
import functools
import statistics

import torch
from torch.utils import _pytree as pytree

from tests.gpu import baselines
from tests.gpu.step import captured, step, step_state
from torch_specops.bench import BUILDERS, Contender, SyntheticData, time_interleaved
from torch_specops.testing.calls import written_by

BANDWIDTH_TARGET, STEP_TARGET = 0.8, 100


class Bench:
    def __init__(self, tiny):
        self.device = torch.device("cpu" if tiny else "cuda")
        self.data = SyntheticData(vocab=264, num_drafts=1, history_length=24) if tiny else SyntheticData()
        self.batches, self.step_batch = ((2,), 2) if tiny else ((1, 32, 256), 32)
        # Inductor's C++ for the CPU would take minutes, and show nothing about a GPU.
        self.backend = "eager" if tiny else "inductor"
        self.rounds = {"seconds": 0, "min_rounds": 1} if tiny else {"seconds": 0.15, "min_rounds": 11}
        self.large = torch.rand(2, 2**8 if tiny else 2**27, device=self.device)

    def time(self, **contenders):
        """Median microseconds by name."""
        tick = torch.zeros(1, device=self.device)

        def prepared(contender):
            def reset():
                contender.reset()
                self.large[0].amax()

            contender.reset()
            return Contender(captured(contender.run, self.device), reset)

        contenders = {name: prepared(each) for name, each in (contenders | {"empty": Contender(tick.zero_)}).items()}
        times = time_interleaved(contenders, self.device, **self.rounds)
        empty = statistics.median(times.pop("empty"))
        return {name: max(statistics.median(each) - empty, 0.1) for name, each in times.items()}

    def copy_bandwidth(self):
        """Bytes read and written in a microsecond."""
        return self.large.nbytes / self.time(copy=Contender(lambda: self.large[1].copy_(self.large[0])))["copy"]

    def workload(self, name, batch):
        """(workload, its baseline)."""
        workload = BUILDERS[name](self.data, batch, self.device, torch.bfloat16)
        compiled = torch.compile(getattr(baselines, workload.op), backend=self.backend, fullgraph=True, dynamic=False)
        options = {"greedy": True} if name.endswith("greedy") else {}
        return workload, Contender(functools.partial(compiled, **workload.args, **options), workload.ours().reset)

    def compare(self, name, batch, bandwidth):
        workload, baseline = self.workload(name, batch)
        if not name.endswith("sampling"):
            require_same_job(name, workload, baseline)
        floor = workload.floor()
        times = self.time(ours=workload.ours(), compiled=baseline, **({"floor": floor} if floor else {}))
        line = f"{name:28}{batch:6}{times['ours']:11.1f}{times['compiled']:11.1f}"
        if floor:
            # A cut must write the row as well as read it.
            passes = 2 if workload.op == "apply_top_k_top_p_" else 1
            moved = passes * workload.args[workload.reads or workload.fills].nbytes
            line += f"{times['floor']:11.1f}{moved / times['ours'] / bandwidth:9.0%}"
        print(line, flush=True)

    def whole_step(self):
        state = step_state(self.data, self.step_batch, self.device)
        saved = {name: state[name].clone() for name in ("logits", "lengths")}

        def reset():
            for name, value in saved.items():
                state[name].copy_(value)

        return self.time(step=Contender(lambda: step(torch.ops.specops, state), reset))["step"]


def require_same_job(name, workload, baseline):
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
                raise AssertionError(f"{name}: the baseline's result {index} agrees in only {agreement:.1%} of entries")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="tiny sizes on CPU tensors; the times mean nothing")
    parser.add_argument("--precompile", type=int, nargs=2, metavar=("I", "N"), help="only compile share I of N")
    options = parser.parse_args()
    bench = Bench(options.tiny)
    cases = [(name, batch) for batch in reversed(bench.batches) for name in BUILDERS]
    if options.precompile:
        share, shares = options.precompile
        for case in cases[share::shares]:
            bench.workload(*case)[1].run()
        return
    bandwidth = bench.copy_bandwidth()
    place = "the interpreter, whose times mean nothing" if options.tiny else torch.cuda.get_device_name()
    print(f"On {place}. Copy bandwidth: {bandwidth / 1e3:.0f} GB/s")
    print(f"Whole step, {bench.step_batch} requests: {bench.whole_step():.1f} us (target on an H100: {STEP_TARGET})")
    print(f"Target for the vocabulary-wide ops at batch 256: {BANDWIDTH_TARGET:.0%} of copy bandwidth")
    print(f"{'':28}{'batch':>6}{'ours us':>11}{'torch us':>11}{'floor us':>11}{'of copy':>9}")
    failures = []
    for case in cases:
        # One failure must not cost the other measurements of a rare run.
        try:
            bench.compare(*case, bandwidth)
        except Exception as error:
            failures.append(f"{case}: {error!r:.500}")
    if failures:
        raise SystemExit("\n".join(failures))


if __name__ == "__main__":
    main()
