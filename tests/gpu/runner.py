"""Runs commands side by side until a deadline, and copies each line of theirs to the screen and one log at once."""

import contextlib
import os
import signal
import subprocess
import threading
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]


class Job(NamedTuple):
    command: list
    environment: dict | None = None
    folder: Path = ROOT


class Runner:
    def __init__(self, log, side_by_side):
        self.log, self.side_by_side, self.lock = log, side_by_side, threading.Lock()

    def say(self, line):
        with self.lock:
            print(line, file=self.log, flush=True)
            print(line, flush=True)

    def run(self, jobs, deadline):
        """The jobs that did not pass, each with its verdict. `deadline` is on `time.monotonic`."""
        verdicts, running = {}, {}
        try:
            for name, job in jobs.items():
                # A lone job's lines are left bare, so that a report can be pasted.
                running[name] = self._start(job, f"[{name}] " if len(jobs) > 1 else "")
                if not self.side_by_side:
                    verdicts[name] = _wait(running[name][0], deadline)
            verdicts = {name: _wait(process, deadline) for name, (process, _) in running.items()} | verdicts
        finally:
            for process, copier in running.values():
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                copier.join(5)
        return {name: verdict for name, verdict in verdicts.items() if verdict}

    def _start(self, job, prefix):
        process = subprocess.Popen(
            job.command,
            cwd=job.folder,
            env=os.environ | {"PYTHONUNBUFFERED": "1", "PYTHONFAULTHANDLER": "1"} | (job.environment or {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            start_new_session=True,
        )

        def copy():
            with process.stdout as lines:
                for line in lines:
                    self.say(prefix + line.rstrip())

        copier = threading.Thread(target=copy, daemon=True)
        copier.start()
        return process, copier


def _wait(process, deadline):
    try:
        return "FAILED" if process.wait(max(deadline - time.monotonic(), 0)) else None
    except subprocess.TimeoutExpired:
        # Python answers this signal with the place where it was stuck.
        os.killpg(process.pid, signal.SIGABRT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(1)
        return "OUT OF TIME"
