from torch import Tensor

from torch_specops.reference.batch import allows, ban, sampling_rows


def apply_grammar_bitmask_(
    logits: Tensor, cu_rows: Tensor, bitmask: Tensor, mask_starts: Tensor, *, num_prompt_rows: Tensor | None = None
) -> None:
    for request, start in enumerate(mask_starts.tolist()):
        if start < 0:
            continue
        for j, row in enumerate(sampling_rows(cu_rows, num_prompt_rows, request)):
            ban(logits, row, set(range(logits.shape[1])) - allows(bitmask, start + j))
