import math

from torch import Tensor

from torch_specops.reference.batch import drafts_seen, live_requests, sampling_rows


def end_of_first(text: list[int], marker: list[int], since: int) -> int | None:
    """The index after the first marker that begins at `since` or later."""
    ends = range(since + len(marker), len(text) + 1)
    return next((end for end in ends if text[end - len(marker) : end] == marker), None)


def forced_token(turn: list[int], budget: int, start: list[int], end: list[int], ending: list[int]) -> int | None:
    if (started := end_of_first(turn, start, 0)) is None or len(thoughts := turn[started:]) < budget:
        return None
    done = max(size for size in range(len(ending)) if size == 0 or thoughts[-size:] == ending[:size])
    ended = end_of_first(thoughts, end, 0)
    # Past an end marker only an ending that was forced, and of which that marker is a part, goes on.
    if ended is None or (ended > budget and ended - len(end) >= len(thoughts) - done):
        return ending[done]
    return None


def _marker(table: Tensor | None, p: int) -> list[int]:
    ids = [] if table is None else table[p].tolist()
    return ids[: next((index for index, token in enumerate(ids) if token < 0), None)]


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
    for request, slot, p in live_requests(len(cu_rows) - 1, slots, param_slots):
        if thinking_budget[p] < 0:
            continue
        start, end, ending = (_marker(table, p) for table in (start_marker, end_marker, forced_ending))
        rows = sampling_rows(cu_rows, num_prompt_rows, request)
        for row, ancestors in drafts_seen(drafts, parents, flat_drafts, request, rows).items():
            turn = tokens[slot, int(turn_starts[slot]) : int(lengths[slot])].tolist() + ancestors
            if (token := forced_token(turn, int(thinking_budget[p]), start, end, ending or end)) is not None:
                logits[row] = -math.inf
                # A shard may end before the token.
                logits[row, token : token + 1] = 0.0
