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
    """Ban a word's last token on sampling row j when its other tokens end the output plus drafts 0..j-1.

    A one-token word is always banned. A word that is empty, holds a negative id or ends past the vocabulary bans
    nothing.

    Args:
        logits: [R, V], written in place.
        cu_rows: [B+1] each request's first row. A request has at most K+1 sampling rows.
        tokens: [S, L] histories.
        lengths: [S].
        prompt_lengths: [S] where the output begins. Pass zeros to let a word begin in the prompt.
        drafts: [B, K], padded with negative ids.
        word_tokens: [P, T]; word i is `word_tokens[p, word_offsets[p, i]:word_offsets[p, i + 1]]`.
        word_offsets: [P, N+1], never decreasing. `pack_bad_words` builds both.
        num_words: [P] how many words count. Default: N.
        slots: [B] each request's history slot; negative skips the request. Default: slot b.
        num_prompt_rows: [B] leading rows to leave alone.
        param_slots: [B] each request's row in the [P] tensors; negative skips the request. Default: row b.
        flat_drafts: `drafts` is [R], each row's input token, so that draft j sits on sampling row j+1.
        parents: [B, K] makes the drafts a tree, as in `verify_tree`: a row then sees only its ancestors, and a
            padding draft's row is left alone. With `flat_drafts` it is flat too.

    Example:
        >>> logits, drafts = torch.zeros(2, 3), torch.tensor([[1]])
        >>> history = torch.tensor([[0]]), torch.tensor([1]), torch.tensor([1])
        >>> word = torch.tensor([[1, 2]]), torch.tensor([[0, 2]])
        >>> apply_bad_words_(logits, torch.tensor([0, 2]), *history, drafts, *word)
        >>> logits.tolist()
        [[0.0, 0.0, 0.0], [0.0, 0.0, -inf]]
    """
    for request, slot, p in live_requests(len(cu_rows) - 1, slots, param_slots):
        rows = sampling_rows(cu_rows, num_prompt_rows, request)
        for row, ancestors in drafts_seen(drafts, parents, flat_drafts, request, rows).items():
            output = tokens[slot, int(prompt_lengths[slot]) : int(lengths[slot])].tolist() + ancestors
            for i in range(word_offsets.shape[1] - 1 if num_words is None else int(num_words[p])):
                word = word_tokens[p, int(word_offsets[p, i]) : int(word_offsets[p, i + 1])].tolist()
                if word and min(word) >= 0 and [*output, word[-1]][-len(word) :] == word:
                    ban(logits, row, word[-1:])
