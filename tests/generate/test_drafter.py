"""`generate` with drafts that are not n-grams."""

from types import SimpleNamespace

import pytest

from tests.generate.models import PLAIN, PROMPTS, VOCAB_SIZE, accepted, tokens_of
from torch_specops.decoding import generate


class Oracle:
    """Knows each output, and keeps its place in it from `advance` alone."""

    def __init__(self, outputs):
        self.left = outputs

    def propose(self, batch, limits):
        return [own[:limit] for own, limit in zip(self.left, limits, strict=True)]

    def advance(self, staying, new_tokens):
        self.left = [self.left[row][len(tokens) :] for row, tokens in zip(staying, new_tokens, strict=True)]


def source_of(drafter, k=3):
    return SimpleNamespace(k=k, start=lambda count: drafter)


def test_right_drafts_are_all_accepted_while_requests_leave(tiny):
    settings = {"max_tokens": 30, "temperature": 1.0, "seed": 3, "stop_ids": [0]}
    outputs = tokens_of(generate(*tiny, PROMPTS, drafts=PLAIN, **settings))
    completions = generate(*tiny, PROMPTS, drafts=source_of(Oracle(outputs)), **settings)
    assert tokens_of(completions) == outputs
    assert accepted(completions) == sum(one.num_drafted for one in completions) > 0
    assert len({one.steps for one in completions}) > 1


@pytest.mark.parametrize(
    ("proposed", "k", "message"),
    [
        ([[1] * 4], 3, r"proposed \[4\] tokens, where the limits are \[3\]"),
        ([], 3, r"proposed \[\] tokens"),
        ([[VOCAB_SIZE]], 3, f"proposed token {VOCAB_SIZE}"),
        ([[]], 1025, "number of drafts"),
    ],
)
def test_a_faulty_drafter_is_named(tiny, proposed, k, message):
    with pytest.raises(ValueError, match=message):
        generate(*tiny, ["a"], drafts=source_of(SimpleNamespace(propose=lambda batch, limits: proposed), k))
