"""Keeps a write in the right place when a graph is traced with a view as the written argument.

Torch describes such a view by its offset in storage. Inductor loses that offset when it is symbolic (pytorch/pytorch
198068), and it is wrong whenever the graph's input later starts elsewhere in its own storage. So the view never
reaches torch's description: its base goes to a twin of the op, `specops_views.<op>`, with an offset from that base.
A view whose offset is not a constant is copied, edited and written back.
"""

from typing import Any

import torch
from torch import Tensor
from torch._higher_order_ops.auto_functionalize import get_base
from torch._subclasses.functional_tensor import FunctionalTensorMode

from torch_specops.ops import _inductor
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
        if all(get_base(positional[place]) is None for place in places):
            return mode.__torch_dispatch__(op.overload, types, positional, keywords)
        given, views, copied = list(positional), [], []
        with mode:
            for place in places:
                view = given[place]
                given[place] = view if get_base(view) is None else get_base(view)
                if (offset := _constant_offset(_current(given[place]), _current(view))) is None:
                    copied.append(place)
                    given[place] = view = torch.ops.specops_views.copy(view)
                views += [offset or 0, *view.shape, *_current(view).stride()]
            returned = twin(views, *given, **keywords)
            for place in copied:
                positional[place].copy_(given[place])
        return returned

    _library.impl(op.name, on_views, "CompositeExplicitAutograd")
    _library.impl(op.name, torch.library.fallthrough_kernel, "Autograd")
    torch.library.register_fake(twin, on_views, lib=_library)
    torch.library.register_torch_dispatch(op.overload, FunctionalTensorMode, functionalize)
    _inductor.WRITERS.update((op.overload, twin))


def _current(functional: Any) -> Any:
    """The graph's value for this tensor now. An earlier write may have given it another layout than it reports."""
    torch._functionalize_sync(functional.elem)
    return torch._from_functional_tensor(functional.elem)


def _constant_offset(base: Tensor, view: Tensor) -> int | None:
    if base.dtype != view.dtype or base.untyped_storage() is not view.untyped_storage():
        return None
    offset = view.storage_offset() - base.storage_offset()
    return offset.node.maybe_as_int() if isinstance(offset, torch.SymInt) else offset
