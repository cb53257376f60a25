"""One launch of the kernel that GPUs share with Ascend."""

from torch_specops.triton_kernels import grid
from torch_specops.triton_kernels.portable import apply_bad_words as portable
from torch_specops.triton_kernels.portable.launch import Args


def apply_bad_words_(args: Args) -> None:
    portable.apply_bad_words_(args, grid.MAX_PROGRAMS)
