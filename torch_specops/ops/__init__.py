"""One file for each op: its schema, its checks, its outputs, and the typed function that documents it."""

from torch_specops.ops._registry import OP_NAMES

__all__ = ["OP_NAMES"]
