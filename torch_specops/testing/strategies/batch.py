"""Draws a batch of requests and packs their values into an op's tensors."""

import random
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_specops.testing.calls import Args, dtypes_of, offsets, parameters_of
from torch_specops.testing.strategies.choices import Choices, Scale
from torch_specops.testing.strategies.request import Request


class Batch(Choices):
    """`requests` is never empty, so that every tensor gets its shape; an empty batch is cut from it later."""

    def __init__(self, *choices: Any) -> None:
        super().__init__(*choices)
        self.seed = self.below(256)
        # For the values that all requests share.
        self.shared = Request(self.seed, self.lacks)
        self.requests: list[Request] = []
        self.has_prompt_rows = self.uses("num_prompt_rows")

    def add_requests(self, *, most_rows: int | None = None, crowd: int = 33) -> None:
        """A few requests that shrink one by one, and at times up to `crowd` more, to cross tiles of requests."""
        most = 4 if self.scale in (Scale.TILE, Scale.LARGE) else 6
        while not self.requests or (len(self.requests) < most and self.chance(0.75)):
            self._add(self.below(64), most_rows, self.below)
        if self.scale is not Scale.TINY and self.chance(0.15):
            total = self.pick([count for count in (0, 9, 17, 33, 65, 130, 257, 1025) if count <= crowd])
            while len(self.requests) < total:
                self._add(64 + len(self.requests), most_rows and min(most_rows, 3), self.shared.randrange)

    def vocab_and_rows(self, most_drafts: int = 35) -> tuple[int, int]:
        """Draw V and K, and requests with up to K+1 sampling rows. Wide rows come in small numbers."""
        vocab = self.size()
        drafts = self.width(most_drafts if vocab < 200 else 5)
        self.add_requests(most_rows=drafts + 1, crowd=33 if vocab < 200 else 0)
        return vocab, drafts

    def vocab_and_nodes(self, most_drafts: int) -> tuple[int, int]:
        """As `vocab_and_rows`, but mostly with a few more drafts: a tree needs some to differ from a chain."""
        (vocab, drafts), more = self.vocab_and_rows(most_drafts), self.pick((0, 2, 2, 3, 6))
        for request in self.requests[:6]:
            request.rows += more if request.rows else 0
        return vocab, drafts + more

    def pack(self, values_of: Callable[[Request], Args], **widths: int) -> Args:
        """Stack each request's values. `widths` gives the columns of the lists, which are padded with -1."""
        values = [values_of(request) for request in self.requests]
        args: Args = {}
        for name in values[0]:
            column = [each[name] for each in values]
            if name == "logits":
                args[name] = self._logits(column, widths["logits"])
            elif name in widths:
                args[name] = self._tensor(name, [[*own, *[-1] * (widths[name] - len(own))] for own in column])
            else:
                args[name] = self._tensor(name, column)
        return args

    def rows(self) -> Args:
        args = {"cu_rows": offsets([request.prompt_rows + request.rows for request in self.requests])}
        if self.has_prompt_rows:
            args["num_prompt_rows"] = torch.tensor([request.prompt_rows for request in self.requests])
        return args

    def trees(self, width: int, probability: float = 0.5) -> Args:
        """`parents`, if the call is to pass them. Otherwise every request keeps its chain."""
        required = "parents" in parameters_of(self.op, keywords=False)
        if not (required or self.uses("parents", probability)):
            return {}
        for request in self.requests:
            request.branch()
        return self.pack(lambda request: {"parents": request.parents}, parents=width)

    def optional(self, *keywords: str, probability: float = 0.5) -> Callable[..., Args]:
        """Choose which keywords to pass, and return a function that keeps just those."""
        used = [keyword for keyword in keywords if self.uses(keyword, probability)]
        return lambda **values: {name: value for name, value in values.items() if name in used}

    def _add(self, seed: int, most_rows: int | None, below: Callable[[int], int]) -> None:
        request = Request(self.seed * 2048 + seed + 256, self.lacks)
        if most_rows is not None:
            some = random.Random(seed).randint(1, most_rows)
            none = 1 if "prefill" in self.lacks else 0
            request.rows = min((1, none, 2, 3, some, some, most_rows, most_rows)[below(8)], most_rows)
            request.prompt_rows = (0, 0, 0, 1, 2, 3)[below(6)] if self.has_prompt_rows else 0
        self.requests.append(request)

    def _logits(self, sampling_rows: list[list[Any]], vocab: int) -> Tensor:
        rows = []
        for request, own in zip(self.requests, sampling_rows, strict=True):
            rows += [np.zeros(vocab)] * (request.prompt_rows + request.rows - len(own)) + own
        return torch.from_numpy(np.array(rows, dtype=np.float64).reshape(len(rows), vocab))

    def _tensor(self, name: str, values: list[Any]) -> Tensor:
        floats = dtypes_of(self.op, name)[0].is_floating_point
        return torch.from_numpy(np.array(values, dtype=np.float64 if floats else np.int64))
