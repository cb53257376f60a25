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
