"""Triton code that is right both for GPUs (Triton 3.6 and newer) and for Ascend (triton-ascend 3.2)."""
