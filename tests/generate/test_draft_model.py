"""`DraftModel`: the same text by shared noise, the same distribution by rejection, and drafts that stop in time."""

import functools
import itertools
from collections import Counter

import pytest
import torch
import transformers
from tokenizers import Tokenizer, decoders, models

from tests.generate.models import (
    LETTERS,
    PLAIN,
    PROMPTS,
    VOCAB_SIZE,
    Free,
    accepted,
    tiny_model,
    tiny_tokenizer,
    tokens_of,
)
from torch_specops import DraftModel, generate
from torch_specops.decoding.draft_model import ModelDrafter

SETTINGS = {"max_tokens": 21, "stop_ids": [], "seed": [1, 2, 3, 4]}
VERIFIERS = {"shared": {}, "rejection": {"rejection": True}, "block": {"block": True}}


def blurred(kind="llama", **options):
    """The tiny model with noise in its head, so that it is right about half of the time."""
    model = tiny_model(kind, **options, tie_word_embeddings=False)
    model.lm_head.weight.data += 0.2 * torch.randn_like(model.lm_head.weight)
    return model


def constant(probs):
    """A model that predicts `probs` after any text."""
    model = tiny_model(vocab_size=len(probs), num_hidden_layers=1, eos_token_id=None, pad_token_id=None)
    model.lm_head.register_forward_hook(lambda _, __, output: torch.tensor(probs).log().expand_as(output).clone())
    return model


def passes_of(model):
    passes = []
    model.register_forward_hook(lambda *_: passes.append(1))
    return passes


@pytest.mark.parametrize("temperature", [0.0, 0.6])
@pytest.mark.parametrize("num_children", [1, 3])
def test_a_seed_gives_the_text_of_plain_decoding(tiny, temperature, num_children):
    settings = SETTINGS | {"temperature": temperature, "stop_ids": [0]}
    ours = generate(*tiny, PROMPTS, drafts=Free(blurred(), 6, num_children=num_children), **settings)
    assert tokens_of(ours) == tokens_of(generate(*tiny, PROMPTS, drafts=PLAIN, **settings))
    assert 0 < accepted(ours) < sum(one.num_drafted for one in ours)


@pytest.mark.parametrize("verifier", VERIFIERS)
@pytest.mark.parametrize(
    "controls",
    [
        {"top_k": 3, "top_p": 0.8},
        {"min_p": 0.3, "repetition_penalty": 1.5, "frequency_penalty": 0.4, "logit_bias": {3: 2.0}},
        {"allowed_ids": [0, 1, 2, 3], "bad_words": [[1, 1], [2, 1, 2]], "stop_ids": [3], "min_tokens": 21},
    ],
    ids=["cuts", "penalties", "bans"],
)
def test_the_target_as_its_own_drafter_is_always_right(tiny, verifier, controls):
    drafts = Free(tiny[0], 4, num_children=1, **VERIFIERS[verifier])
    ours = generate(*tiny, PROMPTS, drafts=drafts, temperature=1.0, **SETTINGS | controls)
    assert [(one.steps, one.num_drafted, sum(one.from_draft)) for one in ours] == [(5, 16, 16)] * 4


@pytest.mark.parametrize(("kind", "options"), [("llama", {}), ("mistral", {"sliding_window": 3}), ("bloom", {})])
def test_the_drafters_cache_follows_the_accepted_path(tiny, kind, options, monkeypatch):
    drafter, sample, checked = blurred(kind, **options), ModelDrafter._sample_, []

    def checking(self, logits, batch, owners, paths, num_children):
        for row, owner, path in zip(logits, owners, paths, strict=True):
            text = [*batch.tokens[owner, : batch.lengths[owner]].tolist(), *path]
            torch.testing.assert_close(row, drafter(torch.tensor([text])).logits[0, -1], atol=1e-3, rtol=0)
            checked.append(len(path))
        return sample(self, logits, batch, owners, paths, num_children)

    monkeypatch.setattr(ModelDrafter, "_sample_", checking)
    settings = SETTINGS | {"temperature": 1.0, "stop_ids": [0], "max_tokens": 8}
    generate(tiny_model(kind, **options), tiny[1], PROMPTS, drafts=Free(drafter, 8), **settings)
    assert max(checked) >= 2


def test_a_tree_accepts_more_than_a_chain(tiny):
    def steps(num_children):
        drafts = Free(blurred(), 8, num_children=num_children)
        return sum(one.steps for one in generate(*tiny, PROMPTS, drafts=drafts, temperature=1.0, **SETTINGS))

    assert steps(4) < 0.9 * steps(1)


@pytest.mark.parametrize("verifier", VERIFIERS)
def test_a_schema_holds_with_any_verifier(tiny, verifier):
    drafts, schema = Free(blurred(), 4, **VERIFIERS[verifier]), {"enum": ["abc", "bd", "hhh"]}
    ours = generate(*tiny, PROMPTS, drafts=drafts, json_schema=schema, temperature=1.0, seed=0)
    assert {one.text.strip('"') for one in ours} <= set(schema["enum"])


def sample_many(target, drafts, count, length, **settings):
    settings = {"max_tokens": length, "stop_ids": [], "temperature": 1.0, "seed": list(range(count))} | settings
    return generate(target, tiny_tokenizer(), [[0]] * count, drafts=drafts, **settings)


def chi_square(completions, p, length):
    """Of the first `length` tokens against independent draws from p, over its degrees of freedom."""
    counts = Counter(tuple(one.token_ids[:length]) for one in completions)
    cells = list(itertools.product([token for token, chance in enumerate(p) if chance], repeat=length))
    assert set(counts) <= set(cells)
    expected = torch.tensor(p)[torch.tensor(cells)].prod(1) * len(completions)
    return ((torch.tensor([counts[cell] for cell in cells]) - expected) ** 2 / expected).sum() / (len(cells) - 1)


@pytest.mark.parametrize("count", [600, pytest.param(30_000, marks=pytest.mark.long)])
@pytest.mark.parametrize("verifier", ["rejection", "block"])
@pytest.mark.parametrize(
    ("q", "p", "settings", "expected"),
    [
        ([0.5, 0.3, 0.2], [0.2, 0.3, 0.5], {"top_k": 2}, [0, 0.375, 0.625]),
        ([0.5, 0.5], [0.25, 0.25, 0.5], {}, None),
        ([0.4, 0.1, 0.1, 0.4], [0.3, 0.4, 0.3], {}, None),
    ],
    ids=["cut", "narrower", "wider"],
)
def test_rejection_keeps_the_targets_distribution_over_several_steps(verifier, q, p, settings, expected, count):
    # With a cost, a chain's length depends on its own drafts and on earlier steps.
    drafts = Free(constant(q), 3, pass_cost=0.15, **VERIFIERS[verifier])
    ours = sample_many(constant(p), drafts, count, 4, **settings)
    assert chi_square(ours, expected or p, 3) < 2.5
    assert 0 < accepted(ours) < sum(one.num_drafted for one in ours)


def test_the_drafters_distribution_is_cut_as_the_request_asks(monkeypatch):
    seen = []
    monkeypatch.setattr(ModelDrafter, "observe", lambda self, logits, rows, batch: seen.append(rows.draft_logits))
    sample_many(constant([0.2, 0.3, 0.5]), Free(constant([0.5, 0.3, 0.2]), 1, rejection=True), 1, 2, top_k=2)
    assert seen[0][0, 0].softmax(0).tolist() == pytest.approx([0.625, 0.375, 0])


def test_block_verification_accepts_more_than_rejection():
    def steps(**verifier):
        ours = sample_many(constant([0.3, 0.7]), Free(constant([0.6, 0.4]), 6, **verifier), 100, 30)
        return sum(one.steps for one in ours)

    assert steps(block=True) < 0.9 * steps(rejection=True)


@pytest.mark.parametrize("verifier", ["rejection", "block"])
def test_a_rejection_sampled_text_does_not_depend_on_its_neighbours(tiny, verifier):
    drafts = DraftModel(blurred(), token_cost=0, pass_cost=0.1, **VERIFIERS[verifier])
    settings = {"drafts": drafts, "temperature": 1.0, "seed": 5, "max_tokens": 12}
    alone = [generate(*tiny, [prompt], **settings)[0] for prompt in PROMPTS]
    assert tokens_of(generate(*tiny, PROMPTS, **settings)) == tokens_of(alone)


@pytest.mark.parametrize("size", [VOCAB_SIZE - 5, VOCAB_SIZE + 40])
def test_vocabularies_that_are_padded_differently_work(tiny, size):
    settings = SETTINGS | {"temperature": 3.0}
    ours = generate(*tiny, PROMPTS, drafts=Free(tiny_model(vocab_size=size), 4, tokenizer=tiny[1]), **settings)
    assert tokens_of(ours) == tokens_of(generate(*tiny, PROMPTS, drafts=PLAIN, **settings))
    assert max(map(max, tokens_of(ours))) >= VOCAB_SIZE - 5
    assert accepted(ours) > 0


def test_another_tokenizer_is_refused(tiny):
    core = Tokenizer(models.BPE({letter: index for index, letter in enumerate("abdc" + LETTERS[4:])}, []))
    core.decoder = decoders.ByteLevel()
    other = transformers.PreTrainedTokenizerFast(tokenizer_object=core)
    with pytest.raises(ValueError, match="target's tokenizer, but its token 2 is b'd', and the target's is b'c'"):
        generate(*tiny, ["a"], drafts=DraftModel(tiny[0], tokenizer=other))
    with pytest.raises(ValueError, match="target's tokenizer, but it has 2000 tokens, and the target 24"):
        generate(*tiny, ["a"], drafts=DraftModel(tiny_model(vocab_size=2000)))


def test_drafts_end_with_the_drafters_shorter_context(tiny):
    drafts = Free(tiny_model("gpt_neo", max_position_embeddings=20), 4)
    ours = generate(*tiny, PROMPTS, drafts=drafts, **SETTINGS)
    assert tokens_of(ours) == tokens_of(generate(*tiny, PROMPTS, drafts=PLAIN, **SETTINGS))
    assert sum(one.num_drafted for one in ours) > 0


@pytest.mark.parametrize("kind", ["llama", "gpt2", "gpt_neo", "mistral"])
@pytest.mark.parametrize("long", [20, 23, 24, 30])
def test_one_request_past_the_drafters_context_leaves_the_others_their_drafts(tiny, kind, long):
    """The drafter is the target with a shorter context, so every draft is right."""
    options = {"sliding_window": 3} if kind == "mistral" else {}
    model, small = tiny_model(kind, **options), tiny_model(kind, **options, max_position_embeddings=24)
    small.load_state_dict({name: model.state_dict()[name][: len(own)] for name, own in small.state_dict().items()})
    run = functools.partial(generate, model, tiny[1], ["ab", "a" * long], max_tokens=16, stop_ids=[])
    ours = run(drafts=Free(small, 3, num_children=1))
    assert tokens_of(ours) == tokens_of(run(drafts=PLAIN))
    # GPT-Neo's passes must fit its context with their padding, so a step may have fewer drafts.
    assert 4 <= ours[0].steps <= 4 + (kind == "gpt_neo")
    assert accepted(ours) == sum(one.num_drafted for one in ours)


def test_a_drafter_that_is_always_wrong_is_seldom_run():
    drafter = constant([0.5, 0.3, 0.1, 0.1, 0.0])
    passes = passes_of(drafter)
    sample_many(constant([0.1, 0.1, 0.1, 0.1, 0.6]), DraftModel(drafter), 1, 200, temperature=0.0)
    assert 4 < len(passes) < 30


def test_a_drafter_that_costs_as_much_as_the_target_is_never_run(tiny):
    drafter = tiny_model()
    passes = passes_of(drafter)
    generate(*tiny, PROMPTS, drafts=DraftModel(drafter, pass_cost=1.0), **SETTINGS)
    assert not passes


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: DraftModel("distilgpt2"), "takes a loaded transformers model"),
        (lambda: DraftModel(tiny_model("rwkv")), "cannot roll back .* cannot be a draft model"),
        (lambda: DraftModel(tiny_model(), k=-1), "number of drafts"),
        (lambda: DraftModel(tiny_model(), num_children=0), "num_children"),
        (lambda: DraftModel(tiny_model(), pass_cost=float("nan")), "pass_cost"),
    ],
)
def test_a_bad_draft_model_is_named(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build()
