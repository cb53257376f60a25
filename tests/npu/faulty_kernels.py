"""Kernels with known faults, and a sound twin. `python -m tests.npu.faulty_kernels NAME` runs one under the guards."""

import sys

import triton
import triton.language as tl

from tests.npu import host

# isort: split
import torch

SIZE = 100


@triton.jit
def sound(values, size):
    lanes = tl.arange(0, 128)
    loaded = tl.load(values + lanes, lanes < size)
    tl.store(values + lanes, tl.where(loaded > 0, 0.0, loaded), lanes < size)


@triton.jit
def stores_under_a_mask_from_data(values, size):
    lanes = tl.arange(0, 128)
    tl.store(values + lanes, 0.0, tl.load(values + lanes, lanes < size, other=0.0) > 0)


@triton.jit
def reads_one_before_the_start(values, size):
    tl.store(values, tl.load(values + (size - 101)))


@triton.jit
def holds_a_whole_row_on_chip(values, size):
    lanes = tl.arange(0, 131072)
    loaded = tl.load(values + lanes, lanes < size, other=0.0)
    tl.store(values + lanes, loaded / tl.sum(loaded, 0), lanes < size)


@triton.jit
def leaves_no_margin(values, size):
    lanes = tl.arange(0, 21000)
    for base in range(0, size, 21000):
        inside = base + lanes < size
        tl.store(values + base + lanes, tl.load(values + base + lanes, inside), inside)


@triton.jit
def shifts_unsigned_lanes(values, size):
    lanes = tl.arange(0, 128)
    bits = tl.load(values + lanes, lanes < size).to(tl.uint32, bitcast=True)
    tl.store(values + lanes, (bits >> 9).to(tl.float32, bitcast=True), lanes < size)


@triton.jit
def scans_lane_by_lane(values, size):
    for base in range(0, size, 128):
        lanes = base + tl.arange(0, 128)
        wide = tl.load(values + lanes, lanes < size).to(tl.int64)
        tl.store(values + lanes, tl.where(wide > lanes.to(tl.int64), 1.0, 0.0), lanes < size)


def run(name):
    """The compiled kernel and what it made of a row of ones."""
    values = torch.ones(SIZE)
    return globals()[name][(1,)](values, SIZE), values


if __name__ == "__main__":
    host.install()
    for name in sys.argv[1:]:
        print(name, run(name)[1].sum().item(), flush=True)
