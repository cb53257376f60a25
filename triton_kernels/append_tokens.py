"""One launch of the kernel that GPUs share with Ascend."""

from torch_specops.triton_kernels import grid
from torch_specops.triton_kernels.portable import append_tokens as portable
from torch_specops.triton_kernels.portable.launch import Args


def append_tokens_(args: Args) -> None:
    portable.append_tokens_(args, grid.MAX_PROGRAMS)
