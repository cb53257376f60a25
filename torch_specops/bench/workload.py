"""One call of an op, and the least memory traffic that the call needs."""

import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from torch_specops.bench.timing import Contender, time_interleaved
from torch_specops.ops import OPS
from torch_specops.ops._written import tensors_in


@dataclass
class Workload:
    op: str
    args: dict[str, Any]
    """The op's arguments by name."""
    reads: str | None = None
    """The argument whose reading is the memory roofline."""
    fills: str | None = None
    """The argument whose filling is the memory roofline."""
    copies: int = 0
    """The bytes whose plain copy is the memory roofline."""
    _saved: dict[str, Tensor] = field(default_factory=dict, repr=False)

    def to(self, device: torch.device | str, dtype: torch.dtype) -> "Workload":
        """The same call on `device`, with its logits in `dtype`."""

        def move(name: str, value: Any) -> Any:
            if isinstance(value, list):
                return [item.to(device, copy=True) for item in value]
            if not isinstance(value, Tensor):
                return value
            return value.to(device, dtype if name in ("logits", "logprobs") else value.dtype, copy=True)

        return replace(self, args={name: move(name, value) for name, value in self.args.items()}, _saved={})

    def ours(self) -> Contender:
        overload = OPS[self.op].overload
        arguments = overload._schema.arguments
        self._saved = self._saved or {name: tensor.clone() for name, tensor in self.written_tensors().items()}
        positional = [self.args[a.name] for a in arguments if not a.kwarg_only]
        keywords = {a.name: self.args[a.name] for a in arguments if a.kwarg_only and a.name in self.args}
        return Contender(lambda: overload(*positional, **keywords), self.reset)

    def roofline(self) -> Contender | None:
        if self.fills:
            written = self.args[self.fills]
            return Contender(lambda: written.fill_(-math.inf), self.reset)
        if self.reads:
            return Contender(_fastest_read(self.args[self.reads]), self.reset)
        if self.copies:
            source, target = torch.zeros(2, self.copies, dtype=torch.uint8, device=self.args["slots"].device)
            return Contender(lambda: target.copy_(source), self.reset)
        return None

    def reset(self) -> None:
        for tensor, saved in zip(self.written_tensors().values(), self._saved.values(), strict=False):
            tensor.copy_(saved)

    def written_tensors(self) -> dict[str, Tensor]:
        return tensors_in({name: self.args[name] for name in OPS[self.op].written})


def _fastest_read(tensor: Tensor) -> Callable[[], object]:
    """A reduction over the raw words, which converts nothing. Which one is faster depends on the size."""
    raw = tensor.flatten().view(torch.uint8)
    words = raw[: raw.numel() // 4 * 4].view(torch.int32)
    reads = {"max": Contender(words.amax), "sum": Contender(words.view(torch.float32).sum)}
    times = time_interleaved(reads, tensor.device, seconds=0)
    return reads[min(reads, key=lambda name: statistics.median(times[name]))].run
