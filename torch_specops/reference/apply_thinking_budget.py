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
