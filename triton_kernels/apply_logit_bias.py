"""One launch of the kernel that GPUs share with Ascend."""

from torch_specops.triton_kernels import grid
from torch_specops.triton_kernels.portable import apply_logit_bias as portable
from torch_specops.triton_kernels.portable.launch import Args


def apply_logit_bias_(args: Args) -> None:
    portable.apply_logit_bias_(args, grid.MAX_PROGRAMS)
