"""Keeps a write in the right place when a graph is traced with a view as the written argument.

Torch describes such a view by its offset in storage. Inductor loses that offset when it is symbolic (pytorch/pytorch
198068), and it is wrong whenever the graph's input later starts elsewhere in its own storage. So the view never
reaches torch's description: its base goes to a twin of the op, `specops_views.<op>`, with an offset from that base.
A view whose offset is not a constant is copied, edited and written back, and so is a copy of such a view.
"""

from typing import Any

import torch
from torch import Tensor
from torch._higher_order_ops.auto_functionalize import get_base
from torch._subclasses.functional_tensor import FunctionalTensorMode
from torch.fx.experimental.proxy_tensor import get_proxy_mode, get_proxy_slot

from torch_specops.ops._call import Op

_library = torch.library.Library("specops_views", "DEF")
# A copy that no compiler can drop.
_library.define("copy(Tensor source) -> Tensor", tags=(torch.Tag.pt2_compliant_tag,))
_library.impl("copy", lambda source: source.new_empty(source.shape).copy_(source), "CompositeExplicitAutograd")


def register(op: Op, arguments: str, results: str) -> None:
    """The twin's `views` holds each written argument's offset, sizes and strides in turn."""
    _library.define(f"{op.name}(SymInt[] views, {arguments}) -> {results}", tags=(torch.Tag.pt2_compliant_tag,))
    twin = getattr(torch.ops.specops_views, op.name).default
    places = {list(op.defaults).index(name): len(op.specs[name].dims) for name in op.written}

    def on_views(views: list[int], *positional: Any, **keywords: Any) -> Any:
        given = list(positional)
        for place, rank in places.items():
            (offset, *layout), views = views[: 1 + 2 * rank], views[1 + 2 * rank :]
            given[place] = given[place].as_strided(layout[:rank], layout[rank:], given[place].storage_offset() + offset)
        return op.overload(*given, **keywords)

    def functionalize(mode: Any, _: Any, types: Any, positional: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        given, views, copied = list(positional), [], []
        unsafe = [place for place in places if _may_copy_a_moving_view(given[place])]
        if not unsafe and all(get_base(given[place]) is None for place in places):
            return mode.__torch_dispatch__(op.overload, types, positional, keywords)
        with mode:
            for place in places:
                view = given[place]
                given[place], offset = _base_and_offset(view)
                if place in unsafe:
                    copied.append(place)
                    given[place], offset = (view := torch.ops.specops_views.copy(view)), 0
                elif offset is None:
                    copied.append(place)
                    given[place] = view = view.clone(memory_format=torch.contiguous_format)
                views += [offset or 0, *view.shape, *view.stride()]
            returned = twin(views, *given, **keywords)
            for place in copied:
                positional[place].copy_(given[place])
        return returned

    _library.impl(op.name, on_views, "CompositeExplicitAutograd")
    _library.impl(op.name, torch.library.fallthrough_kernel, "Autograd")
    torch.library.register_fake(twin, on_views, lib=_library)
    torch.library.register_torch_dispatch(op.overload, FunctionalTensorMode, functionalize)


def _base_and_offset(view: Tensor) -> tuple[Tensor, int | None]:
    base = view if get_base(view) is None else get_base(view)
    offset = view.storage_offset() - base.storage_offset()
    if isinstance(offset, torch.SymInt):
        offset = offset.node.maybe_as_int()
    return base, offset if base.dtype == view.dtype else None


def _may_copy_a_moving_view(written: Tensor) -> bool:
    """Inductor drops a `clone` or a `+ 0`, and then miscopies a source that has a symbolic offset."""
    base: Any = written if get_base(written) is None else get_base(written)
    if (tracing := get_proxy_mode()) is None or not hasattr(base, "elem"):
        return False
    traced = get_proxy_slot(torch._from_functional_tensor(base.elem), tracing.tracer, None)
    node: Any = None if traced is None else traced.proxy.node
    while node is not None and node.args and isinstance(node := node.args[0], torch.fx.Node):
        source = node.meta.get("val")
        if not isinstance(source, Tensor) or source.dtype != base.dtype:
            return False
        if isinstance(offset := source.storage_offset(), torch.SymInt) and offset.node.maybe_as_int() is None:
            return str(source.shape) == str(base.shape)
    return False
