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
    """Write -inf over the tokens that a grammar bans.

    Sampling row j of request b uses mask row `mask_starts[b] + j`, or `mask_rows[b, j]`. Token t is allowed when bit
    `t % 32` of word `t // 32` is set, as xgrammar and llguidance fill it. Tokens past the last word are banned.

    Args:
        logits: [R, V], written in place.
        cu_rows: [B+1] each request's first row.
        bitmask: [M, words] int32.
        mask_starts: [B] each request's first mask row; negative means no grammar.
        num_prompt_rows: [B] leading rows to leave alone.
        mask_rows: [B, K+1] in place of `mask_starts`, as from `follow_automaton`. -1 allows all, and -2 nothing.

    Example:
        >>> logits, bitmask = torch.zeros(2, 3), torch.tensor([[0b101]], dtype=torch.int32)
        >>> apply_grammar_bitmask_(logits, torch.tensor([0, 1, 2]), bitmask, torch.tensor([-1, 0]))
        >>> logits.tolist()
        [[0.0, 0.0, 0.0], [0.0, -inf, 0.0]]
    """
    for request in range(len(cu_rows) - 1):
        start = -1 if mask_starts is None else int(mask_starts[request])
        for j, row in enumerate(sampling_rows(cu_rows, num_prompt_rows, request)):
            mask_row = NO_GRAMMAR if start < 0 else start + j
            if mask_rows is not None:
                mask_row = int(mask_rows[request, j])
            if mask_row != NO_GRAMMAR:
                allowed = set() if mask_row == DEAD else allows(bitmask, mask_row)
                ban(logits, row, set(range(logits.shape[1])) - allowed)
