"""`generate` with drafts that are not n-grams: chains and trees."""

from types import SimpleNamespace

import pytest
import torch

from tests.generate.models import (
    ARCHITECTURES,
    EOS,
    LETTERS,
    PLAIN,
    PROMPTS,
    THREE_TOKENS,
    VOCAB_SIZE,
    RandomTrees,
    accepted,
    assert_scored_as_without_a_cache,
    model_logprobs,
    tiny_model,
    tokens_of,
)
from tests.generate.scripted import Once
from torch_specops.decoding import generate
from torch_specops.decoding.drafter import Drafter, Drafts


class Oracle(Drafter):
    """Knows each output, and keeps its place in it from `advance` alone."""

    def __init__(self, outputs):
        self.left = outputs

    def propose(self, batch, limits):
        return Drafts([own[:limit] for own, limit in zip(self.left, limits.depths, strict=True)])

    def advance(self, staying, new_tokens):
        self.left = [self.left[row][len(tokens) :] for row, tokens in zip(staying, new_tokens, strict=True)]


def source_of(drafter, k=3):
    return SimpleNamespace(k=k, start=lambda count, target: drafter)


def test_right_drafts_are_all_accepted_while_requests_leave(tiny):
    settings = {"max_tokens": 30, "temperature": 1.0, "seed": 3, "stop_ids": [0]}
    outputs = tokens_of(generate(*tiny, PROMPTS, drafts=PLAIN, **settings))
    completions = generate(*tiny, PROMPTS, drafts=source_of(Oracle(outputs)), **settings)
    assert tokens_of(completions) == outputs
    assert accepted(completions) == sum(one.num_drafted for one in completions) > 0
    assert len({one.steps for one in completions}) > 1


@pytest.mark.parametrize("prompts", [PROMPTS[:1], PROMPTS], ids=["alone", "batch"])
@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_trees_give_plain_decodings_tokens_and_scores(tiny, kind, prompts):
    model, trees = tiny_model(kind), RandomTrees()
    ours = generate(model, tiny[1], prompts, drafts=trees, logprobs=True, top_logprobs=2, **THREE_TOKENS)
    assert_scored_as_without_a_cache(model, ours)
    assert tokens_of(ours) == tokens_of(generate(model, tiny[1], prompts, drafts=PLAIN, **THREE_TOKENS))
    assert accepted(ours) == sum(len(one.token_ids) - one.steps for one in ours) > 0
    assert trees.branched == (kind not in ("bloom", "mpt", "gpt_neo"))


def test_each_request_keeps_the_entries_on_its_own_path(tiny):
    settings = {"max_tokens": 6, "stop_ids": []}
    first, second = tokens_of(generate(*tiny, PROMPTS[:2], drafts=PLAIN, **settings))
    tokens = [[first[0] ^ 1, first[0], first[1], first[1]], [second[0] ^ 1, second[0] ^ 2, second[1], second[1]]]
    drafts = source_of(Once(tokens, [[-1, -1, 0, 1]] * 2), k=4)
    ours = generate(*tiny, PROMPTS[:2], drafts=drafts, logprobs=True, **settings)
    assert [one.from_draft for one in ours] == [[True, True, *[False] * 4], [False] * 6]
    assert tokens_of(ours) == [first, second]
    assert_scored_as_without_a_cache(tiny[0], ours)


def test_each_node_gets_the_grammars_mask_for_its_own_path(tiny):
    quote, a, b, c, d = map(LETTERS.index, '"abcd')
    # The model wants `b` and then `c`. `d` cannot come first, so it is dropped with its child.
    drafter = Once([[quote, d, a, b, a, c, d]], [[-1, 0, 0, 0, 1, 3, 3]])
    settings = {"json_schema": {"enum": ["ac", "bd"]}, "logit_bias": {b: 50, c: 100}}
    (ours,) = generate(*tiny, ["a"], drafts=source_of(drafter, k=7), **settings)
    assert ours.token_ids == [quote, b, d, quote, EOS]
    assert (ours.from_draft, ours.num_drafted) == ([True, True, True, False, False], 4)
    assert drafter.seen[0][1].parents.tolist() == [[-1, 0, 0, 2, -1, -1, -1]]


def test_a_drafter_sees_every_raw_row_before_the_histories_grow(tiny):
    drafter = Once([[4, 5], []], [[-1, -1], []])
    drafter.prompt_rows = 2
    generate(*tiny, [[0, 1, 2, 3], [7]], drafts=source_of(drafter), max_tokens=2, logit_bias={4: 100})
    logits, rows, lengths = drafter.seen[0]
    assert (rows.cu_rows.tolist(), rows.num_prompt_rows.tolist(), lengths) == ([0, 5, 6], [2, 0], [4, 1])
    contexts = [[0, 1], [0, 1, 2], [0, 1, 2, 3], [0, 1, 2, 3, 4], [0, 1, 2, 3, 5], [7]]
    expected = torch.stack([model_logprobs(tiny[0], context)[-1] for context in contexts])
    torch.testing.assert_close(logits.log_softmax(-1), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("proposed", "k", "message"),
    [
        (([[1] * 4],), 3, r"proposed \[4\] tokens, where the limits are \[3\]"),
        (([],), 3, r"proposed \[\] tokens"),
        (([[VOCAB_SIZE]],), 3, f"proposed token {VOCAB_SIZE}"),
        (([[]],), 1025, "number of drafts"),
        (([[1, 2]], [[-1]]), 3, r"\[2\] tokens and \[1\] parents"),
        (([[1, 2]], [[1, 0]]), 3, "draft 0 the parent 1"),
        (([[1] * 5], [[-1, 0, 1, 2, 3]]), 9, "depth 5, where the limit is 4"),
    ],
)
def test_a_faulty_drafter_is_named(tiny, proposed, k, message):
    with pytest.raises(ValueError, match=message):
        generate(*tiny, ["a"], drafts=source_of(Once(*proposed), k), max_tokens=5)


def test_a_tree_for_a_model_that_takes_none_is_named(tiny):
    with pytest.raises(ValueError, match="can only take a chain"):
        generate(tiny_model("bloom"), tiny[1], ["a"], drafts=source_of(Once([[1, 2]], [[-1, -1]])))
