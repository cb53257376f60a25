"""Wraps the functions of vLLM for which it offers no hook."""

import functools
import importlib
from collections.abc import Callable
from typing import Any


def vllm_module(name: str) -> Any:
    """Imported at the call, since plugins load before a platform has put its own kernels in place."""
    return importlib.import_module(f"vllm.v1.{name}")


def wrap(owner: Any, name: str, hook: Callable[..., Any]) -> None:
    """Makes `owner.name(...)` call `hook(original, ...)`. Wrapping twice changes nothing."""
    original = getattr(owner, name)
    hooks = getattr(original, "specops_hooks", ())
    if hook in hooks:
        return

    @functools.wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return hook(original, *args, **kwargs)

    vars(wrapped)["specops_hooks"] = (*hooks, hook)
    setattr(owner, name, wrapped)
