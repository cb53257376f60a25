"""What the draft table learns from an engine's logits, and which requests share what it has learnt."""

import hashlib
import itertools
import os
from typing import NamedTuple

from torch import Tensor

from torch_specops.ops.token_logprobs import token_logprobs

_LIKELIEST = 8
_SHARE = "SPECOPS_SHARE_DRAFT_TABLE"


class CacheScope(NamedTuple):
    """How an engine's prefix cache treats a request. The default is for an engine that does not say."""

    keys: tuple[str | None, ...] = ()
    """What else must be equal for two requests to share a prefix, such as their cache salts and LoRA adapters."""
    shared: bool = False
    """Whether equal keys and tokens are enough."""


class Salts:
    """Gives two requests the same salt only if they could share a prefix cache, or if the operator wants it.

    Every rank must draft the same tokens, so a salt is never random. Nor is it a request's id, which clients choose.
    """

    def __init__(self) -> None:
        share = os.environ.get(_SHARE, "0")
        if share not in ("0", "1"):
            raise ValueError(f"torch-specops: {_SHARE} must be 0 or 1, got {share!r}")
        self.always_share = share == "1"
        self.serial_numbers = itertools.count()

    def of_new_request(self, scope: CacheScope) -> int:
        owner = scope.keys if scope.shared or self.always_share else next(self.serial_numbers)
        return int.from_bytes(hashlib.sha256(ascii(owner).encode()).digest()[:8], "little", signed=True)


def predictions(logits: Tensor, cu_rows: Tensor, most_rows: int) -> tuple[Tensor, Tensor]:
    """`top_ids` and `top_logprobs` for `update_draft_table_`, of every row that a request has."""
    scored = token_logprobs(logits, cu_rows, cu_rows.new_zeros(len(cu_rows) - 1, most_rows), _LIKELIEST)
    return scored.top_ids, scored.top_logprobs
