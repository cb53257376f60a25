"""A pytest plugin that runs the Ascend kernels on the host, with every buffer against a guard page.

    pytest -p tests.npu.host tests/ops

Each launch runs twice on copies of its tensors: with their first bytes just after inaccessible memory, then with their
last bytes just before it. A stray access kills the process, and pytest's fault handler names the test. The number of
cores changes from call to call, and outputs and scratch start as NaN or the largest integer.
"""

import os

os.environ["SPECOPS_BACKEND"] = "npu-host"

import ctypes
import functools
import itertools
import mmap

import numpy as np
import torch
import triton

from torch_specops.csrc_npu import device
from torch_specops.csrc_npu.host.driver import HostDriver, HostLauncher

CORE_COUNTS = (1, 2, 3, 40, 48)
# Wider than any int32 index reaches in a tensor of int64.
_GUARD_BYTES = 2**35
# A launch with a larger tensor, which only the tests of 64-bit offsets have, runs unguarded.
_ROOM_BYTES = 2**28

_libc = ctypes.CDLL(None, use_errno=True)


class _Arena:
    def __init__(self):
        self.mapping = mmap.mmap(-1, 2 * _GUARD_BYTES + _ROOM_BYTES, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, prot=0)
        self.start = np.frombuffer(self.mapping, np.uint8).ctypes.data + _GUARD_BYTES
        if _libc.mprotect(ctypes.c_void_p(self.start), ctypes.c_size_t(_ROOM_BYTES), mmap.PROT_READ | mmap.PROT_WRITE):
            raise OSError(ctypes.get_errno(), "mprotect failed")


@functools.cache
def _arena(position):
    return _Arena()


def _bytes_at(address, size):
    return np.frombuffer((ctypes.c_uint8 * size).from_address(address), np.uint8)


def _extent(tensor):
    """The bytes from a tensor's first element to its last."""
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return (last + 1) * tensor.element_size() if tensor.numel() else 0


class _GuardedCopy:
    """Stands in for a tensor in a launch."""

    def __init__(self, tensor, arena, at_end):
        size = _extent(tensor)
        if size == 0:
            self.address = arena.start - _GUARD_BYTES // 2
        else:
            self.address = arena.start + (_ROOM_BYTES - size if at_end else 0)
        self.original, self.copy = _bytes_at(tensor.data_ptr() or 1, size), _bytes_at(self.address, size)
        self.before = self.original.copy()
        self.copy[:] = self.before

    def data_ptr(self):
        return self.address

    def write_back(self):
        # Only what changed, because another argument may lie in this one's gaps.
        np.copyto(self.original, self.copy, where=self.copy != self.before)


class GuardedLauncher(HostLauncher):
    def __call__(self, *launch):
        assert 1 <= launch[0] <= GuardedDriver.cores and launch[1:3] == (1, 1), "at most one program for each core"
        if any(isinstance(value, torch.Tensor) and _extent(value) > _ROOM_BYTES for value in launch):
            super().__call__(*launch)
            return
        for at_end in (False, True):
            guarded = [
                _GuardedCopy(value, _arena(position), at_end) if isinstance(value, torch.Tensor) else value
                for position, value in enumerate(launch)
            ]
            super().__call__(*guarded)
        for value in guarded:
            if isinstance(value, _GuardedCopy):
                value.write_back()


class GuardedDriver(HostDriver):
    launcher_cls = GuardedLauncher
    cores = max(CORE_COUNTS)
    counts = itertools.cycle(CORE_COUNTS)

    def get_device_properties(self, device):
        return super().get_device_properties(device) | {"num_vectorcore": GuardedDriver.cores}


def install():
    device._host_triton()
    triton.runtime.driver.set_active(GuardedDriver())
    vector_cores = device._vector_cores

    def next_core_count(*args):
        GuardedDriver.cores = next(GuardedDriver.counts)
        return vector_cores(*args)

    device._vector_cores = next_core_count
    # This is what makes torch fill uninitialised tensors.
    torch._C._set_deterministic_algorithms(True, warn_only=True)


def pytest_configure():
    install()
