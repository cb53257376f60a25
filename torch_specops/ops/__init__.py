"""One file for each op: the typed function that declares and documents it, and the shapes of its outputs."""

from torch_specops.ops._declare import OP_NAMES, OPS

__all__ = ["OPS", "OP_NAMES"]
