"""A pytest plugin that sends every host-kernel call to runner.cpp: `-p tests.cpu.remote --runner 'COMMAND ISA'`."""

import ctypes
import shlex
import struct
import subprocess
import tempfile
import threading

import numpy as np
import pytest
import torch

from torch_specops import _C

# In the order of DType in csrc_cpu/core/args.h.
DTYPES = [
    torch.float32,
    torch.float16,
    torch.bfloat16,
    torch.float64,
    torch.int8,
    torch.int16,
    torch.int32,
    torch.int64,
]


def pytest_addoption(parser):
    parser.addoption("--runner", required=True, help="the command that starts the kernel runner")


@pytest.fixture(scope="session", autouse=True)
def remote_kernels(request):
    with tempfile.TemporaryFile() as log, pytest.MonkeyPatch.context() as patch:
        runner = Runner(request.config.getoption("--runner"), log)
        patch.setattr(_C, "run", runner.run)
        yield
        runner.process.stdin.close()
        assert runner.process.wait() == 0 and runner.calls > 0


def integers(*values):
    return struct.pack(f"<{len(values)}q", *values)


def sized(data):
    return integers(len(data)) + data


def memory_of(tensor):
    """The bytes from a tensor's first element to its last."""
    if tensor.numel() == 0:
        return np.empty(0, np.uint8)
    extent = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return np.frombuffer((ctypes.c_uint8 * (extent * tensor.element_size())).from_address(tensor.data_ptr()), np.uint8)


class Runner:
    def __init__(self, command, log):
        self.process = subprocess.Popen(shlex.split(command), stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log)
        self.log, self.lock, self.calls = log, threading.Lock(), 0

    def run(self, op, args, threads, check_only, layouts):
        sent = []

        def encode_tensor(tensor):
            memory = memory_of(tensor)
            sent.append((memory, memory.copy()))
            code = DTYPES.index(tensor.dtype) if tensor.dtype in DTYPES else len(DTYPES)
            dims = [number for dim in zip(tensor.shape, tensor.stride(), strict=True) for number in dim]
            return integers(code, tensor.element_size(), tensor.dim(), *dims) + sized(memory.tobytes())

        def encode(value):
            if value is None:
                return integers(4)
            if isinstance(value, int):
                return integers(0, value)
            if isinstance(value, float):
                return integers(1) + struct.pack("<d", value)
            if isinstance(value, list):
                return integers(3, len(value)) + b"".join(map(encode_tensor, value))
            return integers(2) + encode_tensor(value)

        values = [sized(name.encode()) + encode(value) for name, value in args.items()]
        with self.lock:
            self.calls += 1
            self.process.stdin.write(sized(op.encode()) + integers(threads, check_only, len(values)) + b"".join(values))
            self.process.stdin.flush()
            refusal = self.receive(op)
            for memory, before in sent:
                # Only what changed, since two arguments may interleave in one buffer.
                after = np.frombuffer(self.receive(op), np.uint8)
                np.copyto(memory, after, where=after != before)
        if refusal:
            raise ValueError(refusal.decode())

    def receive(self, op):
        header = self.process.stdout.read(8)
        if len(header) < 8:
            self.process.wait()
            self.log.seek(0)
            pytest.exit(f"the runner died in {op}:\n{self.log.read().decode()}", returncode=1)
        return self.process.stdout.read(*struct.unpack("<q", header))
