"""Keeps a write in the right place when a graph is traced with a view as the written argument.

Torch describes such a view by its offset in storage. Inductor loses that offset when it is symbolic (pytorch/pytorch
198068), and it is wrong whenever the graph's input later starts elsewhere in its own storage. So the view never
reaches torch's description: its base goes to a twin of the op, `specops_views.<op>`, with an offset from that base.
A view whose offset is not a constant is copied, edited and written back.
"""

import itertools
from typing import Any

import torch
from torch import Tensor
from torch._higher_order_ops.auto_functionalize import get_base
from torch._subclasses.functional_tensor import FunctionalTensorMode
from torch.utils._pytree import tree_leaves

from torch_specops.ops import _inductor
from torch_specops.ops._call import Op

_library = torch.library.Library("specops_views", "DEF")
# A copy that no compiler can drop.
_library.define("copy(Tensor source) -> Tensor", tags=(torch.Tag.pt2_compliant_tag,))
_library.impl("copy", lambda source: source.new_empty(source.shape).copy_(source), "CompositeExplicitAutograd")


def register(op: Op, arguments: str, results: str) -> None:
    """The twin's `views` holds each written argument's offset, sizes and strides in turn.

    For a list it holds the number of views, and before each the place of its base in the twin's list and its rank.
    """
    _library.define(f"{op.name}(SymInt[] views, {arguments}) -> {results}", tags=(torch.Tag.pt2_compliant_tag,))
    twin = getattr(torch.ops.specops_views, op.name).default
    places = {list(op.defaults).index(name): name for name in op.written}

    def on_views(views: list[int], *positional: Any, **keywords: Any) -> Any:
        given, words = list(positional), iter(views)

        def view_of(base: Tensor, rank: int) -> Tensor:
            offset, *layout = itertools.islice(words, 1 + 2 * rank)
            return base.as_strided(layout[:rank], layout[rank:], base.storage_offset() + offset)

        for place, name in places.items():
            if name in op.specs:
                given[place] = view_of(given[place], len(op.specs[name].dims))
            else:
                given[place] = [view_of(given[place][next(words)], next(words)) for _ in range(next(words))]
        return op.overload(*given, **keywords)

    def functionalize(mode: Any, _: Any, types: Any, positional: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if all(get_base(view) is None for view in tree_leaves([positional[place] for place in places])):
            return mode.__torch_dispatch__(op.overload, types, positional, keywords)
        given, views, copies, owners = list(positional), list[int](), [], dict[int, tuple[int, int]]()

        def locate(view: Tensor, place: int) -> tuple[Tensor, list[int]]:
            base = view if get_base(view) is None else get_base(view)
            # Each base is written back whole, so of two in one storage, the second would undo the first.
            alone = owners.setdefault(_current(base).untyped_storage()._cdata, (place, id(base))) == (place, id(base))
            if not alone or (offset := _constant_offset(_current(base), _current(view))) is None:
                copies.append((view, base := torch.ops.specops_views.copy(view)))
                view, offset = base, 0
            return base, [offset, *view.shape, *_current(view).stride()]

        with mode:
            for place, name in places.items():
                if name in op.specs:
                    given[place], layout = locate(given[place], place)
                    views += layout
                else:
                    bases: dict[int, Tensor] = {}
                    views.append(len(given[place]))
                    for view in given[place]:
                        base, layout = locate(view, place)
                        bases[id(base)] = base
                        views += [list(bases).index(id(base)), view.dim(), *layout]
                    given[place] = list(bases.values())
            returned = twin(views, *given, **keywords)
            for view, copy in copies:
                view.copy_(copy)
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
