"""One launch of the kernel that GPUs share with Ascend."""

from torch_specops.triton_kernels import grid
from torch_specops.triton_kernels.portable import check_stop as portable
from torch_specops.triton_kernels.portable.launch import Args


def check_stop(args: Args) -> None:
    portable.check_stop(args, grid.MAX_PROGRAMS)
