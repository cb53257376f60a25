import itertools
import math

import torch

from torch_specops.testing.ops.apply_penalties import context_of, history_width
from torch_specops.testing.strategies import Args, Batch, Request


def bad_words(request: Request, context: Args, vocab: int, count: int, longest: int, columns: int) -> Args:
    """Words that mostly begin with the end of what some row has seen."""
    words: list[list[int]] = []
    for _ in range(count):
        ancestors = request.ancestors(request.randint(0, max(request.rows - 1, 0)))
        seen = context["tokens"] + [context["drafts"][draft] for draft in ancestors]
        size = min(request.choice((1, 2, 2, 3, longest)), columns - sum(map(len, words)))
        word = [token if token < 2**31 - 1 else 0 for token in seen[max(len(seen) - size + 1, 0) :]]
        if word and request.chance(0.25):
            word[request.position(len(word))] = request.position(vocab)
        words.append([*word, *request.spoiled([request.position(vocab)], vocab)] if size else [])
        if request.chance(0.05, "empty"):
            words[-1] = []
    return {"word_tokens": list(itertools.chain(*words)), "word_offsets": [0, *itertools.accumulate(map(len, words))]}


def strategy(batch: Batch) -> Args:
    vocab, num_drafts = batch.vocab_and_rows(most_drafts=17)
    width, num_words = history_width(batch), batch.width(130 if len(batch.requests) < 7 else 9)
    longest, counted = batch.width(70) + 1, batch.optional("num_words")(num_words=0)
    columns, trees = num_words * min(longest, 4) + longest, batch.trees(num_drafts)

    def values(request: Request) -> Args:
        context = context_of(request, vocab, width, num_drafts)
        words = bad_words(request, context, vocab, num_words, longest, columns)
        return context | words | dict.fromkeys(counted, request.count(num_words))

    args = batch.pack(values, logits=vocab, tokens=width, drafts=num_drafts, word_tokens=columns)
    # A ban shows only on a token that is not already -inf.
    return args | batch.rows() | trees | {"logits": torch.where(args["logits"] == -math.inf, 0.0, args["logits"])}
