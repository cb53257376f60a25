"""Models in PEFT's own wrappers."""

import contextlib

import peft
import pytest
import torch

from tests.generate.models import (
    PLAIN,
    PROMPTS,
    RECENT,
    THREE_TOKENS,
    Free,
    RandomTrees,
    assert_scored_as_without_a_cache,
    padded,
    tiny_model,
    tokens_of,
)
from tests.generate.test_stateful import stateful_model
from torch_specops import generate
from torch_specops.integrations.transformers import custom_generate

CAUSAL = {"task_type": "CAUSAL_LM"}
LORA = {"r": 16, "target_modules": "all-linear", "init_lora_weights": False}
ADAPTERS = {
    "lora": lambda: peft.LoraConfig(**LORA, **CAUSAL),
    "no-task": lambda: peft.LoraConfig(**LORA),
    "dora": lambda: peft.LoraConfig(**LORA, **CAUSAL, use_dora=True, modules_to_save=["lm_head"]),
    "ia3": lambda: peft.IA3Config(**CAUSAL, init_ia3_weights=False),
}


def adapted(model, adapter="lora", **options):
    return peft.get_peft_model(model, ADAPTERS[adapter](), **options).eval()


@pytest.mark.parametrize(("adapter", "mixed"), [*((name, False) for name in ADAPTERS), ("lora", True)])
def test_the_adapter_acts_in_every_pass(tiny, adapter, mixed):
    model, trees = adapted(tiny_model(), adapter, mixed=mixed), RandomTrees()
    ours = generate(model, tiny[1], PROMPTS, drafts=trees, logprobs=True, **THREE_TOKENS)
    assert_scored_as_without_a_cache(model, ours)
    assert trees.branched
    base = tokens_of(generate(*tiny, PROMPTS, **THREE_TOKENS))
    with model.disable_adapter():
        assert tokens_of(generate(model, tiny[1], PROMPTS, **THREE_TOKENS)) == base != tokens_of(ours)


def test_it_may_draft_be_compiled_and_go_through_its_own_generate(tiny):
    model, inputs = adapted(tiny_model()), padded(tiny[1], PROMPTS) | {"max_new_tokens": 9}
    assert torch.equal(model.generate(**inputs, custom_generate=custom_generate), model.generate(**inputs))
    with torch.compiler.set_stance("force_eager"):
        ours = generate(torch.compile(model, backend="eager"), tiny[1], PROMPTS, drafts=Free(model, 3), **THREE_TOKENS)
    assert [one.steps for one in ours] == [6] * 4


def test_a_hybrid_may_have_one(tiny):
    model, drafts = adapted(stateful_model("qwen3_next")), RandomTrees() if RECENT else PLAIN
    ours = generate(model, tiny[1], PROMPTS, drafts=drafts, logprobs=True, **THREE_TOKENS)
    assert_scored_as_without_a_cache(model, ours)


@pytest.mark.parametrize(
    "config",
    [
        peft.PromptTuningConfig(num_virtual_tokens=2, **CAUSAL),
        peft.PrefixTuningConfig(num_virtual_tokens=2, **CAUSAL),
        peft.LoraConfig(alora_invocation_tokens=[1], **CAUSAL),
    ],
    ids=["prompt", "prefix", "activated"],
)
def test_an_adapter_that_is_more_than_its_layers_is_refused(tiny, config):
    model = peft.get_peft_model(tiny_model(), config).eval()
    with pytest.raises(ValueError, match=r"PEFT's .* is not supported"):
        generate(model, tiny[1], ["a"])
    with pytest.raises((ValueError, NotImplementedError), match=r"PEFT's .* is not supported|does not implement"):
        model.generate(**padded(tiny[1], ["ab"]), max_new_tokens=2, custom_generate=custom_generate)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_model_in_training_keeps_its_cache_or_is_refused(tiny):
    model = adapted(tiny_model()).train()
    model.gradient_checkpointing_enable()
    with contextlib.nullcontext() if RECENT else pytest.raises(ValueError, match="gradient checkpointing"):
        assert_scored_as_without_a_cache(model, generate(model, tiny[1], PROMPTS, logprobs=True, **THREE_TOKENS))
