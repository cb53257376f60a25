"""What `tests.gpu.offline` does when things go wrong. `make test-gpu-offline` runs its stages."""

import io
import sys
import time

from tests.gpu import offline, runner
from tests.gpu.runner import Job, Runner


def python(code):
    return Job([sys.executable, "-c", code])


def test_a_stuck_job_shows_where_and_costs_no_other_its_verdict(monkeypatch):
    log, wait = io.StringIO(), runner._wait

    def out_of_time_once_ready(process, deadline):
        while process.poll() is None and "[stuck] ready" not in log.getvalue():
            time.sleep(0.01)
        return wait(process, 0 if "sleep" in process.args[-1] else deadline)

    monkeypatch.setattr(runner, "_wait", out_of_time_once_ready)
    stuck = "import time, resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); print('ready'); time.sleep(600)"
    jobs = {"stuck": python(stuck), "wrong": python("1 / 0"), "right": python("")}
    assert Runner(log, side_by_side=True).run(jobs, time.monotonic() + 600) == {
        "stuck": "OUT OF TIME",
        "wrong": "FAILED",
    }
    assert '[stuck]   File "<string>", line 1' in log.getvalue()
    assert "[wrong] ZeroDivisionError" in log.getvalue()


def test_a_killed_pytest_has_printed_its_failures(tmp_path):
    tests, log = tmp_path / "test_two.py", io.StringIO()
    tests.write_text("import os\ndef test_wrong(): assert 1 + 1 == 3\ndef test_killed(): os._exit(9)\n")
    job = Job([sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-p", "tests.gpu.at_once", tests])
    assert Runner(log, side_by_side=False).run({"two": job}, time.monotonic() + 600) == {"two": "FAILED"}
    assert "assert (1 + 1) == 3" in log.getvalue()


def test_the_chosen_stages_run_in_order_into_one_log_despite_a_failure(tmp_path, monkeypatch):
    tool = tmp_path / "compute-sanitizer"
    tool.write_text('#!/bin/sh\necho "uncached=$PYTORCH_NO_CUDA_MEMORY_CACHING $*"\n')
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(offline.Stages, "bench", lambda self: {"bench": python("1 / 0")})
    monkeypatch.setattr(offline.resource, "setrlimit", lambda *_: None)
    assert offline.main(["sanitizer", "bench", "--out", str(tmp_path / "out")]) == 1
    (log,) = (path.read_text() for path in (tmp_path / "out").iterdir())
    assert "[test_wrong_values] uncached=1 --tool memcheck --error-exitcode 1" in log
    assert "build: skipped, the extension is already built\nbench: bench FAILED\nsanitizer: passed\n" in log
