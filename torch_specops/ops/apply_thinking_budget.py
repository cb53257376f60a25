from torch import Tensor

from torch_specops.ops._declare import op


@op(writes=["logits"])
def apply_thinking_budget_(
    logits: Tensor,
    cu_rows: Tensor,
    tokens: Tensor,
    lengths: Tensor,
    drafts: Tensor,
    thinking_budget: Tensor,
    turn_starts: Tensor,
    start_marker: Tensor,
    end_marker: Tensor,
    *,
    forced_ending: Tensor | None = None,
    slots: Tensor | None = None,
    num_prompt_rows: Tensor | None = None,
    param_slots: Tensor | None = None,
    flat_drafts: bool = False,
    parents: Tensor | None = None,
) -> None:
    """Force the end of thinking on each row whose text, the history plus drafts 0..j-1, has used its budget.

    Thinking runs from the turn's first start marker to the first end marker after that, and never starts again. Unless
    that end marker fits within the budget, the rows from there on get `forced_ending`, token by token. What the text
    already holds of it is not repeated, so no state is kept and no rejected draft can leave any behind.

    A forced row becomes 0 at its token and -inf elsewhere, whatever it held. Call this after every ban and before
    `apply_top_k_top_p_`.

    Args:
        logits: [R, V], written in place.
        cu_rows: [B+1] each request's first row. A request has at most K+1 sampling rows.
        tokens: [S, L] histories.
        lengths: [S].
        drafts: [B, K], padded with negative ids.
        thinking_budget: [P] how many tokens may follow the start marker, those in the prompt too; negative is off.
        turn_starts: [S] where in each history the assistant's turn begins, which may be in the prompt. Markers before
            that belong to earlier turns.
        start_marker: [P, a] ids below V, up to the first negative one. With none, thinking starts with the turn.
        end_marker: [P, b] likewise, but at least one.
        forced_ending: [P, c] likewise. It must hold the end marker, and may have tokens before and after it. Default,
            and for an empty row: the end marker.
        slots: [B] each request's history slot; negative skips the request. Default: slot b.
        num_prompt_rows: [B] leading rows to leave alone.
        param_slots: [B] each request's row in the [P] tensors; negative skips the request. Default: row b.
        flat_drafts: `drafts` is [R], each row's input token, so that draft j sits on sampling row j+1.
        parents: [B, K] makes the drafts a tree, as in `verify_tree`: a row then sees only its ancestors, and a
            padding draft's row is left alone. With `flat_drafts` it is flat too.

    Example:
        >>> t, logits = torch.tensor, torch.ones(3, 3)
        >>> history, drafts = (t([[1, 0]]), t([2])), t([[0, 2]])
        >>> budget, turn_starts, markers = t([2]), t([0]), (t([[1]]), t([[2]]))
        >>> apply_thinking_budget_(logits, t([0, 3]), *history, drafts, budget, turn_starts, *markers)
        >>> logits.tolist()
        [[1.0, 1.0, 1.0], [-inf, -inf, 0.0], [1.0, 1.0, 1.0]]
    """
