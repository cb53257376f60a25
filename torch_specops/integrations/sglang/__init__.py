"""Adapters for SGLang; docs/engines.md says how to switch each on. Importing this package does not import SGLang."""

from torch_specops.integrations.sglang.draft_filter import filter_batch
from torch_specops.integrations.sglang.hooks import register_hook, register_verifier
from torch_specops.integrations.sglang.plugins import plugin

__all__ = ["filter_batch", "plugin", "register_hook", "register_verifier"]
