"""No op has a gradient. A float result of an input that needs one raises in the backward pass, so no term of a loss
vanishes silently.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from torch_specops.ops._call import Op

_KEYS = torch._C.DispatchKey
_DEVICE_KEYS = (_KEYS.CPU, _KEYS.CUDA, _KEYS.PrivateUse1)


# An op, so that a compiled graph raises when its backward pass runs, and not when it is traced.
@torch.library.custom_op("specops_gradients::refuse", mutates_args=())
def _refuse(gradient: Tensor, message: str) -> Tensor:
    raise RuntimeError(message)


_refuse.register_fake(lambda gradient, message: gradient.new_empty(()))


class _NoGradient(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, message: str, result: Tensor, *sources: Tensor) -> Tensor:
        context.message, context.sources = message, [(source.shape, source.dtype) for source in sources]
        return result.detach()

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        refused = _refuse(gradients[0], context.message)
        return None, None, *(refused.to(dtype).expand(shape) for shape, dtype in context.sources)


def register(op: Op, differentiates: Sequence[str], library: torch.library.Library) -> None:
    places = [list(op.defaults).index(name) for name in differentiates]
    names = " and ".join(differentiates)
    message = f"specops.{op.name} has no gradient; detach {names}, or compute this term of the loss in torch"
    # Whether only the device's kernel is left to run, for each set of dispatch keys.
    direct: dict[int, bool] = {}

    def autograd(keys: torch._C.DispatchKeySet, *positional: Any, **keywords: Any) -> Any:
        given = [positional[place] for place in places] if torch.is_grad_enabled() else []
        if needs_gradient := torch._C._any_requires_grad(*given):
            sources = [source for source in tree_leaves(given) if source.requires_grad]
        elif direct.get(keys.raw_repr()):
            # A second trip through the dispatcher would cost more than a small call's work.
            return op.run(*positional, **keywords)
        below = (keys & torch._C._after_autograd_keyset).remove(_KEYS.ADInplaceOrView)
        direct[keys.raw_repr()] = below.highestPriorityTypeId() in _DEVICE_KEYS
        with torch._C._AutoDispatchBelowAutograd():
            results = op.overload.redispatch(below, *positional, **keywords)

        def attach(result: Tensor) -> Any:
            if not (result.is_floating_point() or result.is_complex()) or result.numel() == 0:
                return result
            return _NoGradient.apply(message, result, *sources)  # type: ignore[no-untyped-call]

        return tree_map_only(Tensor, attach, results) if needs_gradient else results

    if differentiates:
        library.impl(op.name, autograd, "Autograd", with_keyset=True)
    else:
        library.impl(op.name, torch.library.fallthrough_kernel, "Autograd")
