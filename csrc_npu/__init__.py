"""Ascend kernels, written for triton-ascend. The small integer ops are in `triton_kernels/portable`."""
