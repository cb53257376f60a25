"""Spreads items, such as rows or requests, over programs, and splits each item when there are too few to fill a GPU.

Every kernel loops over whatever its grid does not cover, and no result depends on the grid.
"""

from typing import Any

import torch
import triton
import triton.language as tl

from torch_specops.triton_kernels.portable.launch import Args, launch

# Far inside the limits of both vendors; AMD's is 2**32 threads in all.
MAX_PROGRAMS = 2**16
# Several waves on the largest GPUs, so that the last, partly empty one costs little.
FULL_GRID = 8192
IS_NVIDIA = torch.version.hip is None


def splits_for(items: int, parts: int, share: int = 1) -> int:
    """How many programs work on each item, which has `parts` parts. They aim at 1/`share` of a full grid."""
    return max(1, min(parts, cdiv(FULL_GRID, share * max(items, 1))))


def register_limit(registers: int = 255) -> Args:
    """A launch option. With fewer `registers`, more programs run at once.

    Left to choose the limit, NVIDIA's assembler often spills a few registers to reach a round one.
    """
    return {"maxnreg": registers} if IS_NVIDIA else {}


def launch_split(kernel: Any, items: int, splits: int, args: Args, registers: int = 255, **values: Any) -> None:
    """Launch a kernel that finds its work with `own_work`."""
    programs = min(items, max(MAX_PROGRAMS // splits, 1)) * splits
    # A fused multiply-add would skip a rounding that the ops define.
    launch(kernel, programs, args, splits=splits, enable_fp_fusion=False, **register_limit(registers), **values)


def cdiv(dividend: int, divisor: int) -> int:
    # Triton's own takes microseconds on the host.
    return -(-dividend // divisor)


@triton.jit
def own_work(splits):
    """(first item, step between items, split): a program takes parts `split`, `split + splits`, ... of its items."""
    program = tl.program_id(0)
    return program // splits, tl.num_programs(0) // splits, program % splits
