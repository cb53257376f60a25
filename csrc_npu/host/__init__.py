"""Runs the Ascend kernels without a device: the vendor's lowered IR, compiled for the host."""
