"""One launch of the kernel that GPUs share with Ascend."""

from torch_specops.triton_kernels import grid
from torch_specops.triton_kernels.portable import grammar_reject_drafts as portable
from torch_specops.triton_kernels.portable.launch import Args


def grammar_reject_drafts(args: Args) -> None:
    portable.grammar_reject_drafts(args, grid.MAX_PROGRAMS)
