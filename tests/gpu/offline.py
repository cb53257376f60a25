"""Everything that needs a GPU, in one command that needs no network and ends within eight minutes.

    python -m tests.gpu.offline [--out FOLDER]

It needs torch, Triton, pytest, pytest-xdist, hypothesis, setuptools and a C++ compiler. With --tiny it runs a sample
of each stage under Triton's own interpreter, to show that the command works.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# Seconds from the start by which each phase must end. The benchmark has the machine to itself.
BUILT_BY, TESTED_BY, TIMED_BY = 90, 310, 465
PRECOMPILERS = 6


class Runner:
    def __init__(self, folder, environment, on_gpu):
        self.folder, self.environment, self.on_gpu = folder, environment, on_gpu
        self.began, self.verdicts = time.monotonic(), {}

    def phase(self, deadline, stages):
        """Run each stage's (Python arguments, extra environment), side by side on a GPU machine."""
        running = {}
        for name, (arguments, environment) in stages.items():
            with (self.folder / f"{name}.log").open("w") as log:
                running[name] = subprocess.Popen(
                    [sys.executable, *arguments],
                    cwd=ROOT,
                    env=os.environ | self.environment | environment,
                    stdout=log,
                    stderr=subprocess.STDOUT,
                    start_new_session=True,
                )
            if not self.on_gpu:
                running[name].wait()
        for name, process in running.items():
            try:
                passed = process.wait(max(self.began + deadline - time.monotonic(), 0)) == 0
                self.verdicts[name] = "passed" if passed else "FAILED"
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                self.verdicts[name] = "OUT OF TIME"

    def report(self):
        for name, verdict in self.verdicts.items():
            lines = (self.folder / f"{name}.log").read_text().splitlines()
            shown = 15 if verdict != "passed" else 1
            if name == "benchmark" and self.on_gpu:
                shown = 80
            print(f"== {name}: {verdict}", *(line[:160] for line in lines[-shown:]), sep="\n")
        print(f"{time.monotonic() - self.began:.0f} s; the logs are in {self.folder}")
        return all(verdict == "passed" for verdict in self.verdicts.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tiny", action="store_true", help="tiny sizes on CPU tensors")
    parser.add_argument("--out", type=Path, help="where the logs go; default: a new temporary folder")
    options = parser.parse_args()
    folder = options.out or Path(tempfile.mkdtemp(prefix="specops-gpu-"))
    folder.mkdir(parents=True, exist_ok=True)

    tests = ["-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=short", "--shrink-steps=0"]
    suite, on_device = ["tests/gpu/test_paths.py", "tests/ops"], ["tests/gpu/test_device.py"]
    benchmark = ["-m", "tests.gpu.benchmark"]
    checked, one_thread = ["tests/ops/test_wrong_values.py"], {"OMP_NUM_THREADS": "1"}
    if options.tiny:
        # The interpreter's NumPy warns of every logarithm of 0.
        interpreted = {"SPECOPS_BACKEND": "triton", "TRITON_INTERPRET": "1", "PYTHONWARNINGS": "ignore::RuntimeWarning"}
        runner = Runner(folder, interpreted, on_gpu=False)
        suite += ["--examples=1", "-k", "empty_residual or (equals_reference and (verify or filter))"]
        on_device += ["-k", "elements or (replayed_op and verify)"]
        checked += ["-k", "test_wrong_value and ngram"]
        benchmark += ["--tiny"]
        precompilers = [(0, 18)]
    else:
        runner = Runner(folder, {}, on_gpu=True)
        tests += ["--device=cuda"]
        suite += ["--examples=12", "--signatures=3", "-n", "9"]
        precompilers = [(share, PRECOMPILERS) for share in range(PRECOMPILERS)]

    if not list((ROOT / "torch_specops").glob("_C*.so")):
        runner.phase(BUILT_BY, {"build": (["setup.py", "-q", "build_ext", "--inplace"], {})})
    # Compiling the baselines takes minutes, so it fills Inductor's cache while the tests run.
    compiling = one_thread | {"TORCHINDUCTOR_COMPILE_THREADS": "1"}
    runner.phase(
        TESTED_BY,
        {
            "suite": ([*tests, *suite], one_thread),
            # In one process, because its tensors take many gigabytes.
            "graphs-streams-offsets": ([*tests, *on_device], one_thread),
            "checked-values": ([*tests, *checked], one_thread | {"SPECOPS_CHECK": "1"}),
            **{f"precompile-{i}": ([*benchmark, "--precompile", str(i), str(n)], compiling) for i, n in precompilers},
        },
    )
    runner.phase(TIMED_BY, {"benchmark": (benchmark, {})})
    return 0 if runner.report() else 1


if __name__ == "__main__":
    sys.exit(main())
