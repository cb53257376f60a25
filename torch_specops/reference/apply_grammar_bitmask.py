from torch import Tensor

from torch_specops.limits import DEAD, NO_GRAMMAR
from torch_specops.reference.batch import allows, ban, sampling_rows


def apply_grammar_bitmask_(
    logits: Tensor,
    cu_rows: Tensor,
    bitmask: Tensor,
    mask_starts: Tensor | None = None,
    *,
    num_prompt_rows: Tensor | None = None,
    mask_rows: Tensor | None = None,
) -> None:
    for request in range(len(cu_rows) - 1):
        start = -1 if mask_starts is None else int(mask_starts[request])
        for j, row in enumerate(sampling_rows(cu_rows, num_prompt_rows, request)):
            mask_row = NO_GRAMMAR if start < 0 else start + j
            if mask_rows is not None:
                mask_row = int(mask_rows[request, j])
            if mask_row != NO_GRAMMAR:
                ban(
                    logits,
                    row,
                    set(range(logits.shape[1])) - (set() if mask_row == DEAD else allows(bitmask, mask_row)),
                )
