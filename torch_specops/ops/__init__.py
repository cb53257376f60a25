"""Declares each op from its reference, with its checks and the shapes of its outputs."""

from torch_specops.ops._declare import OP_NAMES, OPS

__all__ = ["OPS", "OP_NAMES"]
