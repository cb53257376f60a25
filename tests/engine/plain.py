"""Requests for the example engine, and what decoding without a cache or drafts gives for them."""

import random

import torch

import torch_specops as specops
from examples.paged_engine import Limits, Request

# Fewer slots than requests, fewer inputs than are wanted, and too few blocks for all slots at once.
TIGHT = Limits(requests=3, length=48, inputs=12, chunk=7, drafts=5, draft_budget=9, blocks=28, block_size=4)


def random_requests(count, vocab, seed=0):
    draw = random.Random(seed)
    return [
        Request(draw.choices(range(vocab), k=draw.randint(1, 20)), draw.randint(1, 28), draw.choice((0.0, 0.7)), index)
        for index in range(count)
    ]


@torch.no_grad()
def plainly(last_logits, request, stop_ids):
    """`last_logits` maps a whole text to the [1, V] logits after it."""
    t, text = torch.tensor, list(request.prompt)
    for _ in range(request.max_tokens):
        noise = t([request.temperature]), t([request.seed]), t([len(text)])
        text.append(int(specops.verify_drafts(last_logits(t(text)).cpu(), t([0, 1]), t([[]]).int(), *noise).new_tokens))
        if text[-1] in stop_ids:
            return text[len(request.prompt) :], specops.StopReason.STOP_ID
    return text[len(request.prompt) :], specops.StopReason.LENGTH


def last_logits_of(model):
    return lambda text: model(text[None].to(model.device), use_cache=False, logits_to_keep=1).logits[0]


def served(engine, requests, iterate, every=3):
    ended = {index: (tokens, why) for index, tokens, why in engine.serve(requests, iterate, every)}
    return [ended[index] for index in range(len(requests))]
