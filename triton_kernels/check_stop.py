"""One launch of the kernel that GPUs share with Ascend, here with a register limit so that it does not spill."""

from torch_specops.triton_kernels import grid
from torch_specops.triton_kernels.portable.check_stop import check_stop_kernel
from torch_specops.triton_kernels.portable.lanes import NUM_WARPS
from torch_specops.triton_kernels.portable.launch import Args, launch
from torch_specops.triton_kernels.portable.stop import stop_sizes
from torch_specops.triton_kernels.portable.values import INT_MAX


def check_stop(args: Args) -> None:
    (batch, new_width), tokens = args["new_tokens"].shape, args["tokens"]
    sizes = stop_sizes(args) | {
        "batch": batch,
        "new_width": new_width,
        "num_slots": INT_MAX.value if tokens is None else tokens.shape[0],
        "num_params": args["num_generated"].shape[0],
    }
    launch(check_stop_kernel, min(batch, grid.MAX_PROGRAMS), args | sizes, num_warps=NUM_WARPS, **grid.register_limit())
