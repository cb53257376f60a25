"""Calls of the ops that ban, bias and penalise tokens."""

import itertools
import math

import torch

from torch_specops.testing.calls import Args
from torch_specops.testing.strategies.batch import Batch
from torch_specops.testing.strategies.choices import Scale
from torch_specops.testing.strategies.request import Request

# What transformers masks with.
LOWEST = [torch.finfo(dtype).min for dtype in (torch.float32, torch.bfloat16, torch.float16)]


def _listed(request: Request, name: str, ids: list[int], counted: Args) -> Args:
    """A full row of ids and its count, or, if the call passes no count, a row that padding ends."""
    count = request.count(len(ids))
    return {name: ids if counted else ids[:count], **dict.fromkeys(counted, count)}


def apply_min_tokens_(batch: Batch) -> Args:
    vocab, num_drafts = batch.vocab_and_rows()
    width, counted = batch.choices.width(1025), batch.optional("num_stop_ids")(num_stop_ids=0)
    trees = batch.trees(num_drafts)
    if trees and batch.choices.uses("drafts"):
        trees |= batch.pack(lambda own: {"drafts": own.spoiled([0] * num_drafts, vocab, "negative_drafts")})

    def values(request: Request) -> Args:
        ids, rows = [request.position(vocab) for _ in range(width)], request.logits_rows(vocab)
        for row in rows:
            # A finished grammar leaves only stop ids, and a nearly finished one a single other token.
            if ids and request.chance(0.3):
                row[:] = request.choice((-math.inf, -math.inf, *LOWEST))
                row[request.choices(ids, k=2)] = 1.0
                if request.chance(0.5):
                    row[request.position(vocab)] = math.nan if request.chance(0.2, "non_finite") else -6e4
        generated = max(request.limit(request.choice((0, 0, 1, 5))) - request.randint(0, 2), 0)
        least = request.limit(max(generated + request.randint(-1, request.rows + 1), 0))
        listed = _listed(request, "stop_ids", request.spoiled(ids, vocab), counted)
        return {"logits": rows, "num_generated": generated, "min_tokens": least, **listed}

    return batch.pack(values, logits=vocab, stop_ids=width) | batch.rows() | trees


def apply_allowed_tokens_(batch: Batch) -> Args:
    vocab, _ = batch.vocab_and_rows()
    width, counted = batch.choices.width(1025), batch.optional("num_ids")(num_ids=0)

    def values(request: Request) -> Args:
        ids = request.spoiled([request.position(vocab) for _ in range(width)], vocab)
        return {"logits": request.logits_rows(vocab), **_listed(request, "token_ids", ids, counted)}

    return batch.pack(values, logits=vocab, token_ids=width) | batch.rows()


def apply_logit_bias_(batch: Batch) -> Args:
    vocab, _ = batch.vocab_and_rows()
    width, counted = batch.choices.width(300), batch.optional("num_ids")(num_ids=0)

    def values(request: Request) -> Args:
        distinct = dict.fromkeys([*request.alphabet(vocab), *request.sample(range(vocab), min(vocab, width))])
        ids = [*distinct, *[-1] * width][:width]
        request.shuffle(ids)
        return {
            "logits": request.logits_rows(vocab),
            "bias": request.choices((1.0, -2.0, 0.1, 1e-3, 100.0, -100.0, 6e4, 0.0, -math.inf), k=width),
            **_listed(request, "token_ids", request.spoiled(ids, vocab), counted),
        }

    return batch.pack(values, logits=vocab, token_ids=width, bias=width) | batch.rows()


def history_width(batch: Batch) -> int:
    size = batch.choices.size()
    return size // 8 + 1 if batch.choices.scale is Scale.LARGE else size


def _context(request: Request, vocab: int, width: int, num_drafts: int) -> Args:
    """A history and drafts over one small alphabet, with rarer tokens at chosen places."""
    alphabet = request.alphabet(vocab)
    history = request.sequence(alphabet, request.count(width))
    for _ in range(request.choice((0, 2, 6, 40)) if len(history) > 6 else 0):
        history[request.position(len(history))] = request.position(vocab)
    if history and request.chance(0.15, "out_of_vocabulary"):
        history[request.position(len(history))] = vocab + request.choice((0, 1, 2**16))
    drafts = request.sequence([*alphabet, request.position(vocab)], num_drafts)
    return {
        "logits": request.logits_rows(vocab),
        "tokens": history,
        "lengths": len(history),
        "prompt_lengths": request.choice((0, request.count(len(history)), request.position(len(history) + 1))),
        "drafts": request.spoiled(drafts, vocab, "negative_drafts"),
    }


def penalties(request: Request) -> Args:
    return {
        "repetition": request.choice((1.0, 2.0, 1.1, 1.3, 0.5)),
        "frequency": request.choice((0.0, 1.0, 0.5, 0.1, -0.3)),
        "presence": request.choice((0.0, 2.0, 0.25, 0.7, -1.5)),
    }


def apply_penalties_(batch: Batch) -> Args:
    vocab, num_drafts = batch.vocab_and_rows()
    width, optional = history_width(batch), batch.optional("repetition", "frequency", "presence", probability=0.75)

    def values(request: Request) -> Args:
        return _context(request, vocab, width, num_drafts) | optional(**penalties(request))

    return batch.pack(values, logits=vocab, tokens=width, drafts=num_drafts) | batch.rows() | batch.trees(num_drafts)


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


def apply_bad_words_(batch: Batch) -> Args:
    vocab, num_drafts = batch.vocab_and_rows(most_drafts=17)
    width, num_words = history_width(batch), batch.choices.width(130 if len(batch.requests) < 7 else 9)
    longest, counted = batch.choices.width(70) + 1, batch.optional("num_words")(num_words=0)
    columns, trees = num_words * min(longest, 4) + longest, batch.trees(num_drafts)

    def values(request: Request) -> Args:
        context = _context(request, vocab, width, num_drafts)
        words = bad_words(request, context, vocab, num_words, longest, columns)
        return context | words | dict.fromkeys(counted, request.count(num_words))

    args = batch.pack(values, logits=vocab, tokens=width, drafts=num_drafts, word_tokens=columns)
    # A ban shows only on a token that is not already -inf.
    return args | batch.rows() | trees | {"logits": torch.where(args["logits"] == -math.inf, 0.0, args["logits"])}
