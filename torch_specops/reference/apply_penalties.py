from torch import Tensor

from torch_specops.reference.batch import drafts_seen, fp32, live_requests, parameter, sampling_rows, store


def apply_penalties_(
    logits: Tensor,
    cu_rows: Tensor,
    tokens: Tensor,
    lengths: Tensor,
    prompt_lengths: Tensor,
    drafts: Tensor,
    *,
    repetition: Tensor | None = None,
    frequency: Tensor | None = None,
    presence: Tensor | None = None,
    slots: Tensor | None = None,
    num_prompt_rows: Tensor | None = None,
    param_slots: Tensor | None = None,
    flat_drafts: bool = False,
    parents: Tensor | None = None,
) -> None:
    """Penalise repeated tokens. Sampling row j sees the history and drafts 0..j-1, so no counts can go stale.

    The three steps run in the order below, in fp32, and the result is rounded once. Ids outside the vocabulary are
    ignored.

    Args:
        logits: [R, V], written in place.
        cu_rows: [B+1] each request's first row. A request has at most K+1 sampling rows.
        tokens: [S, L] histories.
        lengths: [S].
        prompt_lengths: [S] how much of each history is prompt; the rest, and the drafts, are output.
        drafts: [B, K], padded with negative ids.
        repetition: [P], positive. For a token in the prompt or the output, divides a positive logit and multiplies
            any other; 1 is off.
        frequency: [P] subtracted for each time that the token is in the output.
        presence: [P] subtracted once if the token is in the output.
        slots: [B] each request's history slot; negative skips the request. Default: slot b.
        num_prompt_rows: [B] leading rows to leave alone.
        param_slots: [B] each request's row in the [P] tensors; negative skips the request. Default: row b.
        flat_drafts: `drafts` is [R], each row's input token, so that draft j sits on sampling row j+1.
        parents: [B, K] makes the drafts a tree, as in `verify_tree`: a row then sees only its ancestors, and a
            padding draft's row is left alone. With `flat_drafts` it is flat too.

    Example:
        >>> logits, drafts = torch.zeros(2, 3), torch.tensor([[1]])
        >>> history = torch.tensor([[0, 1]]), torch.tensor([2]), torch.tensor([1])
        >>> apply_penalties_(logits, torch.tensor([0, 2]), *history, drafts, frequency=torch.tensor([0.5]))
        >>> logits.tolist()
        [[0.0, -0.5, 0.0], [0.0, -1.0, 0.0]]
    """
    for request, slot, p in live_requests(len(cu_rows) - 1, slots, param_slots):
        rows = sampling_rows(cu_rows, num_prompt_rows, request)
        for row, ancestors in drafts_seen(drafts, parents, flat_drafts, request, rows).items():
            seen = tokens[slot, : int(lengths[slot])].tolist() + ancestors
            output = seen[int(prompt_lengths[slot]) :]
            for token in {token for token in seen if 0 <= token < logits.shape[1]}:
                value, factor = float(logits[row, token]), parameter(repetition, p, 1.0)
                value = fp32(value / factor if value > 0 else value * factor)
                if token in output:
                    value = fp32(value - fp32(parameter(frequency, p) * output.count(token)))
                    value = fp32(value - parameter(presence, p))
                store(logits, row, token, value)
