"""`n` samples of a prompt: one computation of it, a seed for each, and drafts from one another."""

import functools

import pytest
import torch

from tests.generate.models import (
    EAGER,
    LIST_SCHEMA,
    PLAIN,
    THREE_TOKENS,
    Free,
    RandomTrees,
    assert_scored_as_without_a_cache,
    padded,
    tiny_model,
    tokens_of,
)
from tests.generate.test_architectures import HYBRID, SCHEMES, prompts_of
from tests.generate.test_stateful import stateful_model
from torch_specops import GenerationError, Settings, TreePolicy, generate
from torch_specops.decoding.architecture import Architecture
from torch_specops.decoding.resolve import sample_seeds
from torch_specops.integrations.transformers import custom_generate

MODELS = {
    "llama": tiny_model,
    "window": lambda: tiny_model("gemma2", **HYBRID),
    "unbatched": lambda: tiny_model("bloom"),
    **{kind: functools.partial(stateful_model, kind) for kind in ("qwen3_next", "recurrent_gemma", "rwkv")},
}


def inputs_of(model):
    """The shape of each pass's tokens, from now on."""
    shapes = []
    model.get_input_embeddings().register_forward_hook(lambda _, inputs, __: shapes.append(inputs[0].shape))
    return shapes


@pytest.mark.parametrize("kind", MODELS)
def test_a_prompt_is_computed_once_and_each_sample_is_what_its_seed_gives_alone(tiny, kind):
    model, prompts = MODELS[kind](), prompts_of([30, 31])
    drafts = RandomTrees() if Architecture(model).takes_drafts else PLAIN
    options = THREE_TOKENS | {"max_tokens": 8, "logprobs": True, "prompt_logprobs": True}
    alone = [
        generate(model, tiny[1], [prompt], drafts=PLAIN, **options | {"seed": seed})[0]
        for prompt in prompts
        for seed in sample_seeds(0, 3)
    ]
    shapes = inputs_of(model)
    ours = generate(model, tiny[1], prompts, n=3, drafts=drafts, **options)
    assert sum(rows for rows, columns in shapes if columns >= 30) == 2
    assert tokens_of(ours) == tokens_of(alone)
    assert len(set(map(tuple, tokens_of(ours)))) > 4
    assert_scored_as_without_a_cache(model, ours)
    scores = [[[entry.logprob for entry in one.prompt_logprobs[1:]] for one in each] for each in (ours, alone)]
    torch.testing.assert_close(*scores, atol=1e-3, rtol=0)


@pytest.mark.parametrize("scheme", ["phi3", "dynamic"])
def test_samples_that_cross_a_change_of_frequencies_share_their_prompt_too(tiny, scheme):
    model, prompts = tiny_model(SCHEMES[scheme][0], **SCHEMES[scheme][1]), prompts_of([13])
    options = THREE_TOKENS | {"max_tokens": 8, "logprobs": True, "drafts": PLAIN}
    alone = generate(model, tiny[1], prompts, **options | {"seed": sample_seeds(0, 3)[2]})
    shapes = inputs_of(model)
    assert generate(model, tiny[1], prompts, n=3, **options)[2:] == alone
    assert shapes.count((1, 13)) == 1


def test_a_draft_model_and_num_return_sequences_compute_it_once(tiny):
    model, small, prompt = tiny_model(), tiny_model("gpt2"), "abc" * 10
    shapes = inputs_of(model), inputs_of(small)
    options = {"do_sample": True, "top_k": 0, "max_new_tokens": 6, "min_new_tokens": 6, "num_return_sequences": 4}
    ours = {"custom_generate": custom_generate, "seed": 5, "drafts": Free(small, 3)}
    sequences = model.generate(**padded(tiny[1], [prompt]), **options, **ours)
    assert [[shape for shape in own if shape[1] >= 30] for own in shapes] == [[(1, 30)]] * 2
    samples = generate(*tiny, [prompt], n=4, seed=5, temperature=1.0, min_tokens=6, max_tokens=6)
    assert sequences[:, 30:].tolist() == tokens_of(samples)


def test_samples_draft_for_each_other(tiny):
    """Without attention, what one sample learns of a token's successors holds for all."""
    model = tiny_model()
    for layer in model.model.layers:
        layer.self_attn.o_proj.weight.data.zero_()

    def steps(**options):
        drafts = TreePolicy(k=4, draft_cost=0, token_cost=0, entries=2**12)
        ours = generate(model, tiny[1], ["a"], drafts=drafts, temperature=1.0, max_tokens=16, stop_ids=[], **options)
        return sum(one.steps for one in ours)

    assert steps(n=16, seed=0) < 0.85 * sum(steps(seed=seed) for seed in sample_seeds(0, 16))


def test_each_prompt_may_have_its_own_number_and_each_sample_its_own_place_in_a_grammar(tiny):
    each = [Settings(n=3, temperature=2.0, json_schema=LIST_SCHEMA), Settings(), Settings(n=2, temperature=2.0)]
    torch.manual_seed(0)
    ours = generate(*tiny, ["a", "b", "c"], settings=each, drafts=EAGER)
    assert [one.prompt_token_ids for one in ours] == [[0]] * 3 + [[1]] + [[2]] * 2
    assert [one.finish_reason for one in ours[:3]] == ["stop"] * 3
    assert len({one.text for one in ours}) == 6


def test_a_failure_names_its_sample_and_greedy_samples_get_a_warning(tiny):
    with pytest.raises(GenerationError, match="prompt 1, sample 1 cannot go on"):
        generate(*tiny, ["a"], n=2, temperature=1.0, allowed_ids=[0], bad_words=[[0]])
    with pytest.warns(UserWarning, match="n has no effect without a temperature") as caught:
        generate(*tiny, ["a"], n=2, max_tokens=1)
    assert caught[0].filename == __file__
    for options, message in (({"n": 0}, "n must be between 1 and"), ({"n": 2, "num_beams": 2}, "combined with n")):
        with pytest.raises(ValueError, match=message):
            generate(*tiny, ["a"], **options)
