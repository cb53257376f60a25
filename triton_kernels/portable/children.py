"""What `sample_drafts` reads and writes. Each chip samples the children by Gumbel-max with its own `draw.py`."""

import triton
import triton.language as tl

from torch_specops.triton_kernels.portable.noise import DRAFTER_STREAM, PLAIN_STREAM
from torch_specops.triton_kernels.portable.plan import DEPTH, LENGTH, PARAM_ROW, REQUEST, planned
from torch_specops.triton_kernels.portable.values import load_int, load_long


@triton.jit
def depth_of(depths, depths_format, plan, row):
    """Negative for padding of any kind."""
    return load_int(depths, depths_format, row, planned(plan, row, DEPTH) >= 0, -1)


@triton.jit
def noise_of(seeds, seeds_format, with_distribution, plan, row, depth):
    """(seed, position, stream) of the Gumbel noise that orders a node's children."""
    slot = tl.where(with_distribution != 0, depth, 0).to(tl.int64)
    seed = load_long(seeds, seeds_format, planned(plan, row, PARAM_ROW)) ^ (slot << 32)
    position = planned(plan, planned(plan, row, REQUEST), LENGTH) + depth
    return seed, position, tl.where(with_distribution != 0, DRAFTER_STREAM, PLAIN_STREAM)
