"""The plan knows the parents, so a tree takes the launches of a chain."""

from torch_specops.csrc_npu.verify_drafts import verify_drafts as verify_tree  # noqa: F401
