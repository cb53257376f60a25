"""Makes a pass over a few tokens cost a CPU about as much as a pass over one.

Either reads the weights once, in principle. torch's BLAS reads them again for each of two or three rows, and for more
it first copies them into blocks, on every call. `csrc_cpu/few_rows_linear.cpp` does neither, and keeps no copy.
"""

import functools
from typing import Any

import torch
from torch import Tensor, nn

from torch_specops import _C

# From here on the arithmetic outweighs the reading, and the BLAS is better at that.
MAX_ROWS = 80


class FewRows:
    """Inside a `with` block the model's plain fp32 linear layers use the kernel. Outside, the model is as it was."""

    def __init__(self, model: Any) -> None:
        # A compiled model would be compiled again for other `forward`s.
        layers = () if hasattr(model, "_orig_mod") else model.modules()
        weights = ((layer, weight) for layer in layers if (weight := _weight_of(layer)) is not None)
        self._forwards = [(vars(layer), functools.partial(_linear, weight, layer.bias)) for layer, weight in weights]

    def __enter__(self) -> None:
        for attributes, forward in self._forwards:
            attributes["forward"] = forward

    def __exit__(self, *error: object) -> None:
        for attributes, _ in self._forwards:
            attributes.pop("forward", None)


def _weight_of(layer: Any) -> Tensor | None:
    """As [outputs, inputs], if the kernel can read it.

    Quantised, offloaded, sharded and adapted layers differ in their class, their weight's, or their `forward`.
    """
    from transformers.pytorch_utils import Conv1D

    if type(layer) not in (nn.Linear, Conv1D) or "forward" in vars(layer) or type(layer.weight) is not nn.Parameter:
        return None
    stored: Tensor = layer.weight
    weight = stored.T if type(layer) is Conv1D else stored
    whole_vectors = stored.shape[1] % 16 == weight.shape[1] % 16 == 0 and min(weight.shape) >= 16
    return (
        weight if whole_vectors and stored.is_cpu and stored.dtype == torch.float32 and stored.is_contiguous() else None
    )


def _linear(weight: Tensor, bias: Tensor | None, input: Tensor) -> Tensor:
    outputs, width = weight.shape
    plain = type(input) is Tensor and input.is_cpu and input.dtype == torch.float32 and input.shape[-1] == width
    if (
        not (plain and 0 < input.numel() <= MAX_ROWS * width)
        or torch.is_grad_enabled()
        or torch.is_autocast_enabled("cpu")
    ):
        return nn.functional.linear(input, weight, bias)
    out = input.new_empty(*input.shape[:-1], outputs)
    args = {"x": input.contiguous(), "weight": weight, "out": out, "rows": input.numel() // width}
    _C.run("few_rows_linear", args, torch.get_num_threads(), False, None)
    return out if bias is None else out.add_(bias)
