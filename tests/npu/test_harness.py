"""The harness catches each kind of fault that it claims to."""

import signal
import subprocess
import sys

import pytest
import torch

from tests.npu import faulty_kernels, hivm, host
from tests.ops.calls import call
from torch_specops import backends


def lowered(name):
    return faulty_kernels.run(name)[0].asm["ttadapter"]


def compiled(name):
    return hivm.compile_for_device(lowered(name), hivm.TARGETS[0])


@pytest.mark.parametrize("name", ["stores_under_a_mask_from_data", "reads_one_before_the_start"])
def test_a_stray_access_kills_the_process(name):
    command = [sys.executable, "-m", "tests.npu.faulty_kernels", "sound", name]
    run = subprocess.run(command, capture_output=True, text=True)
    assert (run.returncode, run.stdout) == (-signal.SIGSEGV, "sound 0.0\n"), run.stderr


def test_overflowing_the_on_chip_buffer_is_caught():
    with pytest.raises(hivm.DeviceCompileError, match="ub overflow"):
        compiled("holds_a_whole_row_on_chip")


def test_the_buffers_use_is_measured_with_double_buffering():
    assert compiled("leaves_no_margin").buffer_share == pytest.approx(2 * 4 * 21000 / (192 * 1024))


def test_an_unsigned_vector_shift_is_caught():
    assert hivm.unsigned_vector_shifts(lowered("shifts_unsigned_lanes"))


def test_a_lane_by_lane_scan_is_caught():
    assert ("128", 1) in compiled("scans_lane_by_lane").lane_loops()


def test_ops_take_the_guarded_route_at_every_core_count(monkeypatch):
    assert backends.CPU_BACKEND == "npu-host"
    grids, launch = [], host.GuardedLauncher.__call__
    monkeypatch.setattr(host.GuardedLauncher, "__call__", lambda *given: grids.append(given[1]) or launch(*given))
    for _ in host.CORE_COUNTS:
        call("ngram_propose", "cpu", tokens=[[1, 1]] * 99, lengths=[2] * 99, min_n=1, max_n=1, k=1)
    assert sorted(grids) == sorted(2 * host.CORE_COUNTS)


def test_outputs_start_poisoned():
    assert torch.empty(3).isnan().all()
