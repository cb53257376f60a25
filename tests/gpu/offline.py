"""Everything that needs a GPU, in one command that needs no network. Our own timings come first.

It needs torch, Triton, pytest and hypothesis; and setuptools and a C++ compiler, unless a built extension was brought
along. With --tiny it runs a sample of each stage on CPU tensors, to show that the command works.
"""

import argparse
import ctypes
import os
import resource
import shutil
import sys
import tempfile
import time
from pathlib import Path

from tests.gpu.runner import ROOT, Job, Runner

# Each stage's share of the time, in the order in which they run. What one leaves over goes to the rest.
SHARES = {
    "build": 0,
    "compile": 3,
    "bench": 5,
    "iteration": 3,
    "verify": 5,
    "tests": 6,
    "engine": 3,
    "sanitizer": 3,
    "inductor": 4,
    "baselines": 3,
}
PYTHON = [sys.executable, "-m"]
ONE_THREAD = {"OMP_NUM_THREADS": "1"}
# The interpreter's NumPy warns of every logarithm of 0.
INTERPRETED = {"SPECOPS_BACKEND": "triton", "TRITON_INTERPRET": "1", "PYTHONWARNINGS": "ignore::RuntimeWarning"}


class Stages:
    """Each method returns the jobs of one stage, which run side by side; or a reason to skip it."""

    def __init__(self, tiny, scratch):
        self.tiny, self.scratch = tiny, scratch
        self.device = "cpu" if tiny else "cuda"
        self.environment = ONE_THREAD | (INTERPRETED if tiny else {})

    def build(self):
        if any(map(_loads, (ROOT / "torch_specops").glob("_C*.so"))):
            return "the extension is already built"
        # Only pyproject.toml needs a recent setuptools, so the build happens where there is none.
        for name in ("setup.py", "csrc_cpu", "csrc_npu", "triton_kernels", "torch_specops"):
            (self.scratch / name).symlink_to(ROOT / name)
        return {"build": Job([sys.executable, "setup.py", "-q", "build_ext", "--inplace"], folder=self.scratch)}

    def compile(self):
        """Fills Triton's cache on every core, so that `bench` does not wait for one kernel after another."""
        code = "import sys, torch, torch_specops; torch_specops.warmup(sys.argv[1], torch.bfloat16, ops=sys.argv[2:])"
        return {op: Job([sys.executable, "-c", code, self.device, op], self.environment) for op in self._ops()}

    def bench(self):
        sample = ["--op=grammar_invalid_drafts", "--batch=2", "--vocab=264", "--history=24", "--seconds=0"]
        whole = ["--dtype=bfloat16", "--also-batch", "1", "256", "--seconds=0.1"]
        return {"bench": self._command("bench", *(sample if self.tiny else whole))}

    def iteration(self):
        return {"iteration": Job([*PYTHON, "benchmarks.gpu_iteration", *["--tiny"] * self.tiny], self.environment)}

    def verify(self):
        effort = ["--examples=1"] if self.tiny else ["--examples=12", "--signatures=3"]
        return {op: self._command("verify", f"--op={op}", *effort) for op in self._ops()}

    def tests(self):
        """The shared suite, but for the properties that `verify` has checked, and the device's own tests."""
        paths, device = "tests/gpu/test_paths.py", "tests/gpu/test_device.py"
        checked = "tests/ops/test_wrong_values.py"
        if self.tiny:
            sample = (
                "empty_residual or (equals_reference and (verify or filter)) or elements or (replayed_op and verify)"
            )
            jobs = {"sample": self._pytest(paths, device, "tests/ops", "--examples=1", "-k", sample)}
            return jobs | {"checked": self._pytest(checked, "-k", "test_wrong_value and ngram", SPECOPS_CHECK="1")}
        options = ["--examples=12", "--signatures=3", "--deselect=tests/ops/test_properties.py::test_property["]
        files = [ROOT / paths, ROOT / device, *sorted(ROOT.glob("tests/ops/test_*.py"))]
        jobs = {file.stem: self._pytest(file, *options) for file in files}
        return jobs | {"checked": self._pytest(checked, SPECOPS_CHECK="1")}

    def engine(self):
        """The example engine's whole iteration, compiled and captured. With --tiny it is compiled for the host."""
        host = {"SPECOPS_BACKEND": "cpu"} if self.tiny else {}
        return {"engine": self._pytest("tests/engine/test_captured.py", "--long", **host)}

    def sanitizer(self):
        folders = [*os.get_exec_path(), f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin"]
        tool = shutil.which("compute-sanitizer", path=os.pathsep.join(folders))
        if tool is None or self.tiny:
            return "it needs compute-sanitizer and an NVIDIA GPU"
        # Inside one of the caching allocator's blocks, a stray access would look legal.
        files = ("tests/ops/test_wrong_values.py", "tests/gpu/test_paths.py")
        jobs = {Path(file).stem: self._pytest(file, PYTORCH_NO_CUDA_MEMORY_CACHING="1") for file in files}
        memcheck = [tool, "--tool", "memcheck", "--error-exitcode", "1", "--print-limit", "20"]
        return {name: job._replace(command=memcheck + job.command) for name, job in jobs.items()}

    def inductor(self):
        """Fills Inductor's cache on every core, for `baselines`."""
        if self.tiny:
            return "the tiny baselines are not compiled"
        shares, serial = 14, {"TORCHINDUCTOR_COMPILE_THREADS": "1"}
        return {str(i): self._baselines("--precompile", str(i), str(shares), **serial) for i in range(shares)}

    def baselines(self):
        return {"baselines": self._baselines()}

    def _ops(self):
        if self.tiny:
            return ["grammar_invalid_drafts"]
        # Only now: the extension may just have been built.
        from torch_specops.ops import OP_NAMES

        return sorted(OP_NAMES)

    def _command(self, name, *flags):
        """With --tiny these use the host's kernels: `tests` and `baselines` run the interpreter's."""
        return Job([*PYTHON, "torch_specops", name, f"--device={self.device}", *flags], ONE_THREAD)

    def _pytest(self, *arguments, **environment):
        quiet = ["-q", "-p", "no:cacheprovider", "-p", "tests.gpu.at_once", "--tb=short", "--no-summary"]
        command = [*PYTHON, "pytest", *quiet, "--shrink-steps=0", f"--device={self.device}", *arguments]
        return Job(command, self.environment | environment)

    def _baselines(self, *flags, **environment):
        command = [*PYTHON, "benchmarks.compiled", *flags, *(["--tiny"] if self.tiny else [])]
        return Job(command, self.environment | environment)


def _loads(library):
    try:
        ctypes.CDLL(str(library))
    except OSError:
        return False
    return True


def main(argv=None):
    parser = argparse.ArgumentParser(prog="python -m tests.gpu.offline", description=__doc__)
    parser.add_argument("stages", nargs="*", metavar="STAGE", help=f"{', '.join(SHARES)}; default: all")
    parser.add_argument("--tiny", action="store_true", help="tiny sizes on CPU tensors")
    parser.add_argument("--out", type=Path, help="the folder for gpu.log; default: a new temporary one")
    parser.add_argument("--seconds", type=float, default=520, help="for all the chosen stages (default: 520)")
    options = parser.parse_args(argv)
    if unknown := set(options.stages) - set(SHARES):
        parser.error(f"no such stage: {', '.join(sorted(unknown))}")
    chosen = {name: share for name, share in SHARES.items() if name in ("build", *(options.stages or SHARES))}
    folder = options.out or Path(tempfile.mkdtemp(prefix="specops-gpu-"))
    folder.mkdir(parents=True, exist_ok=True)
    # A job that runs out of time is aborted, and must not spend more on a core file.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    began = time.monotonic()
    summary, passed = [], True
    with (folder / "gpu.log").open("a") as log, tempfile.TemporaryDirectory() as scratch:
        runner, stages = Runner(log, side_by_side=not options.tiny), Stages(options.tiny, Path(scratch))
        for name, share in chosen.items():
            now, shares_left = time.monotonic(), sum(list(chosen.values())[len(summary) :])
            # Nothing can run without the extension, so its build may take all the time.
            deadline = now + (began + options.seconds - now) * (1 if name == "build" else share / shares_left)
            runner.say(f"== {name}, from {now - began:.0f} s")
            jobs = getattr(stages, name)()
            if isinstance(jobs, str):
                summary.append(f"{name}: skipped, {jobs}")
                continue
            failures = runner.run(jobs, deadline)
            summary.append(f"{name}: {', '.join(map(' '.join, failures.items())) or 'passed'}")
            passed &= not failures
            if name == "build" and failures:
                break
        runner.say("\n".join(["== summary", *summary, f"{time.monotonic() - began:.0f} s; the log is {log.name}"]))
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
