"""What the step may keep. Its inner values are hidden, so a result needs a witness for every row of its walk:
penalised logits, a cut and a draw that each lie within the bounds of their own op.
"""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from torch_specops.testing.calls import Args, plain_form, take, used_rows
from torch_specops.testing.rounding_draws import possible_walks
from torch_specops.testing.rounding_edits import cut_bounds, penalty_bounds
from torch_specops.testing.separate_ops import add_bias, ban, in_fp32, kept_of, stop, taken_by, with_counts
from torch_specops.testing.subject import differs, expected_of


def require_possible_step(args: Args, request: int, got: dict[str, Any], message: str) -> None:
    """`got` holds the request's integer results, without those of the logprobs."""
    plain = plain_form("decode_step_", take("decode_step_", args, [request]))
    alone = add_bias(expected_of, in_fp32(with_counts(plain)))
    penalised = taken_by("apply_penalties_", alone)
    exact, low, high = (
        ban(expected_of, alone | {"logits": logits})["logits"][used_rows(alone)[0]]
        for logits in (expected_of("apply_penalties_", penalised)["logits"], *penalty_bounds(penalised))
    )

    def versions(j: int, depth: int) -> Iterator[Tensor]:
        # Rounding does most for a token where it lifts that one and lowers the rest.
        claimed = torch.arange(exact.shape[1]) == got["new_tokens"][depth]
        moved = (low[j], high[j], high[j].where(claimed, low[j]))
        for row in (exact[j], *(row for row in moved if differs(row, exact[j]).any())):
            loose, tight = cut_bounds(alone, 0, row) or (-math.inf, -math.inf)
            between = [value for value in row[claimed].tolist() if loose < value < tight]
            yield from (row.masked_fill(row < cut, -math.inf) for cut in {loose, tight, *between})

    for walk in possible_walks(alone, 0, versions):
        padding = [-1] * (len(got["path"]) - len(walk.path))
        lists = {"new_tokens": walk.tokens + padding, "path": walk.path + padding, "num_new": len(walk.path)}
        verified = {name: torch.tensor([value]) for name, value in (lists | {"status": walk.status}).items()}
        kept = kept_of(verified | stop(expected_of, alone | verified))
        if got == {name: value[0].tolist() for name, value in kept.items()}:
            return
    raise AssertionError(message)
