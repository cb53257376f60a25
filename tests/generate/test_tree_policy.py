"""Model-free trees through `generate`."""

import pytest
import torch

from tests.generate.models import PLAIN, PROMPTS, accepted, tiny_model, tiny_tokenizer, tokens_of
from torch_specops import TreePolicy, generate
from torch_specops.decoding.tree_policy import TreeDrafter

FREE = {"draft_cost": 0, "token_cost": 0, "entries": 4096}


def decode(model, drafts, prompts=PROMPTS, **settings):
    return generate(model, tiny_tokenizer(), prompts, drafts=drafts, **{"max_tokens": 24, "stop_ids": []} | settings)


def steps(completions):
    return sum(completion.steps for completion in completions)


@pytest.fixture
def sent(monkeypatch):
    """Each step's parents for each request; None for chains."""
    seen, propose = [], TreeDrafter.propose

    def spy(*args):
        drafts = propose(*args)
        seen.append(drafts.parents)
        return drafts

    monkeypatch.setattr(TreeDrafter, "propose", spy)
    return seen


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"temperature": 0.9, "seed": 3, "top_k": 6},
        {"repetition_penalty": 1.3, "prompt_logprobs": True, "regex": "[a-d]{30}", "stop_ids": None},
    ],
    ids=["greedy", "sampling", "controls"],
)
def test_trees_give_the_text_of_plain_decoding(settings, sent):
    model = tiny_model()
    drafted = decode(model, TreePolicy(12, **FREE), **settings)
    assert tokens_of(drafted) == tokens_of(decode(model, PLAIN, **settings))
    assert accepted(drafted) > 10
    assert any(len(set(own)) < len(own) == 12 for parents in sent for own in parents)


def test_a_model_that_takes_no_tree_mask_gets_chains(sent):
    model = tiny_model("bloom")
    drafted = decode(model, TreePolicy(6, **FREE))
    assert tokens_of(drafted) == tokens_of(decode(model, PLAIN))
    assert accepted(drafted) > 0 and set(sent) == {None}


def test_a_policy_learns_from_call_to_call_and_tells_no_other_policy():
    model, policy = tiny_model(), TreePolicy(8, **FREE)
    with torch.inference_mode():
        first = steps(decode(model, policy, PROMPTS[:1]))
    assert steps(decode(model, policy, PROMPTS[:1])) < first * 2 / 3
    assert steps(decode(model, TreePolicy(8, **FREE), PROMPTS[:1])) == first


def test_a_policy_drafts_no_token_of_a_larger_vocabulary():
    policy, small = TreePolicy(8, **FREE), tiny_model()
    decode(tiny_model(vocab_size=400), policy)
    assert tokens_of(decode(small, policy)) == tokens_of(decode(small, PLAIN))


def test_dearer_passes_get_fewer_drafts():
    model = tiny_model()
    policies = (TreePolicy(12, 0, cost, entries=4096) for cost in (0, 0.05, 100))
    every, some, none = (sum(one.num_drafted for one in decode(model, policy)) for policy in policies)
    assert every > some > none == 0


@pytest.mark.parametrize(
    ("name", "value"), [("k", 257), ("k", -1), ("draft_cost", -1), ("token_cost", float("nan")), ("entries", 0)]
)
def test_a_wrong_argument_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        TreePolicy(**{name: value})
