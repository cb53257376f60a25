"""The example with a real model, under torchrun. It fails unless each rank writes what one process does."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def test_two_ranks_write_the_text_of_one_process():
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command, environment = [*launch, "--nproc-per-node=2", "examples/sharded_head.py"], {"GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run(command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("as one process") == 2 and "quick brown fox" in done.stdout
