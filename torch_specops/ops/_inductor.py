"""Mends what Inductor gets wrong around an op that writes in place. A graph without one of ours is left as it is.

tests/compile/test_torch_faults.py shows each fault with no op of ours, and fails once torch has mended it.
"""

import functools
import hashlib
import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

WRITERS: set[Any] = set()
# The hooks that each writer has passed, which shows that this torch still calls them.
_passed: dict[str, set[Any]] = {"joint_graph_passes": set(), "auto_functionalized_dense": set()}


def protect() -> None:
    """Called whenever an op is traced: importing Inductor takes seconds, and each thread has its own config."""
    try:
        _install()
        # The sharded step's ops are declared only when it is imported.
        for writer in WRITERS:
            _install_lowering(writer)
        tags = torch._inductor.config.unsafe_marked_cacheable_functions
    except (ImportError, AttributeError) as error:
        raise _unprotected(error) from error
    # These are part of every cache key, so a graph that another release traced is never reused.
    if tags.get("torch.ops.specops") != _digest():
        torch._inductor.config.unsafe_marked_cacheable_functions = {**tags, "torch.ops.specops": _digest()}


def _unprotected(cause: object) -> RuntimeError:
    return RuntimeError(
        f"torch-specops cannot keep its in-place ops right in a graph of torch {torch.__version__}: {cause}. "
        "Call the ops eagerly, or use a torch that this release of torch-specops supports."
    )


@functools.cache
def _digest() -> str:
    return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py"))))).hexdigest()


@functools.cache
def _install() -> None:
    from torch._inductor import compile_fx, lowering

    from torch_specops.ops._inductor_passes import KEPT_COPY

    functional = importlib.import_module("torch._higher_order_ops.auto_functionalize")
    for module, name, wrap in (
        (compile_fx, "joint_graph_passes", _separating_memory),
        (functional, "auto_functionalized_dense", _copying_by_index),
        (functional, "auto_functionalized_v2_dense", _copying_by_index),
    ):
        setattr(module, name, functools.update_wrapper(wrap(original := getattr(module, name)), original))
    lowering.lowerings[KEPT_COPY] = lowering.clone


@functools.cache
def _install_lowering(writer: Any) -> None:
    from torch._inductor import lowering

    layouts = lowering.tag_to_layout_constraint(torch._library.utils.get_layout_constraint_tag(writer))
    lowering.make_fallback(writer, layout_constraint=layouts, warn=False)
    lowering.lowerings[writer] = _reading_first(writer, lowering.lowerings[writer])


def _separating_memory(passes: Callable[..., Any]) -> Callable[..., Any]:
    from torch_specops.ops._inductor_passes import separate_memory

    def run_passes(module: torch.fx.GraphModule, *positional: Any, **keywords: Any) -> Any:
        _passed["joint_graph_passes"] |= separate_memory(module.graph, WRITERS)
        return passes(module, *positional, **keywords)

    return run_passes


def _copying_by_index(run: Callable[..., Any]) -> Callable[..., Any]:
    """Where the old values are still needed, the op writes a copy. Torch's goes by offsets in storage, and errs."""

    def copy(tensor: Tensor) -> Any:
        return torch.ops.aten.copy.default(tensor.new_empty_strided(tensor.shape, tensor.stride()), tensor)

    def run_on_copies(op: Any, *from_inductor: Any, **keywords: Any) -> Any:
        if op not in WRITERS or not from_inductor or (copied := from_inductor[0]) is None:
            return run(op, *from_inductor, **keywords)
        _passed["auto_functionalized_dense"].add(op)
        if bases := keywords.get("_all_bases"):
            keywords["_all_bases"] = [copy(base) if index in copied else base for index, base in enumerate(bases)]
        else:
            keywords |= {name: torch.utils._pytree.tree_map(copy, keywords[name]) for name in copied}
        return run(op, (), **keywords)

    return run_on_copies


def _reading_first(writer: Any, fallback: Callable[..., Any]) -> Callable[..., Any]:
    """Inductor puts off a read such as `lengths - 1` until it is needed, or until just after the op has written."""
    from torch._inductor.virtualized import V

    @functools.wraps(fallback)
    def lower(*positional: Any, **keywords: Any) -> Any:
        for hook, passed in _passed.items():
            if writer not in passed:
                raise _unprotected(f"Inductor did not call {hook}")
        for argument, value in torch._library.utils.zip_schema(writer._schema, positional, keywords):
            for written in torch.utils._pytree.tree_leaves(value) if argument.is_write else ():
                written.realize()
                V.graph.mark_buffer_mutated(written.get_name())
        return fallback(*positional, **keywords)

    return lower
