from torch import Tensor

from torch_specops.reference.batch import ban, drafts_seen, live_requests, sampling_rows


def apply_bad_words_(
    logits: Tensor,
    cu_rows: Tensor,
    tokens: Tensor,
    lengths: Tensor,
    prompt_lengths: Tensor,
    drafts: Tensor,
    word_tokens: Tensor,
    word_offsets: Tensor,
    *,
    num_words: Tensor | None = None,
    slots: Tensor | None = None,
    num_prompt_rows: Tensor | None = None,
    param_slots: Tensor | None = None,
    flat_drafts: bool = False,
    parents: Tensor | None = None,
) -> None:
    for request, slot, p in live_requests(len(cu_rows) - 1, slots, param_slots):
        rows = sampling_rows(cu_rows, num_prompt_rows, request)
        for row, ancestors in drafts_seen(drafts, parents, flat_drafts, request, rows).items():
            output = tokens[slot, int(prompt_lengths[slot]) : int(lengths[slot])].tolist() + ancestors
            for i in range(word_offsets.shape[1] - 1 if num_words is None else int(num_words[p])):
                word = word_tokens[p, int(word_offsets[p, i]) : int(word_offsets[p, i + 1])].tolist()
                if word and min(word) >= 0 and [*output, word[-1]][-len(word) :] == word:
                    ban(logits, row, word[-1:])
