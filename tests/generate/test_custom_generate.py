"""`model.generate(custom_generate=...)` against `model.generate` itself."""

import pytest
import torch
import transformers

from tests.generate.models import EAGER, EOS, PLAIN, PROMPTS, accepted, differs_before_5_27, padded, tiny_model
from torch_specops import DraftModel, GenerationError
from torch_specops.decoding.architecture import Architecture
from torch_specops.integrations.transformers import custom_generate

COUNTS_PADDING = differs_before_5_27("transformers' repetition penalty counts left padding")


@pytest.mark.parametrize(
    "options",
    [
        {"max_new_tokens": 30},
        {"max_length": 25},
        {"max_new_tokens": 30, "eos_token_id": [EOS, 3, 9], "pad_token_id": 0},
        {"max_new_tokens": 30, "eos_token_id": [3, 9], "min_new_tokens": 7},
        {"max_new_tokens": 30, "eos_token_id": [3, 9], "min_length": 22},
        {"max_new_tokens": 30, "eos_token_id": None},
        pytest.param(
            {"max_new_tokens": 30, "repetition_penalty": 1.3, "sequence_bias": [[[2], 2.0]]}, marks=COUNTS_PADDING
        ),
        {"max_new_tokens": 30, "bad_words_ids": [[EOS], [3], [1, 2]], "suppress_tokens": [9, 20]},
        {"max_new_tokens": 30, "do_sample": True, "top_k": 1, "num_return_sequences": 2},
        {"max_new_tokens": 12, "num_beams": 3, "num_return_sequences": 2, "length_penalty": 0.5},
        {"max_new_tokens": 12, "num_beams": 2, "eos_token_id": [3, 9], "pad_token_id": 0, "early_stopping": True},
        pytest.param(
            {"generation_config": transformers.GenerationConfig(max_new_tokens=9, repetition_penalty=2.0)},
            marks=COUNTS_PADDING,
        ),
    ],
    ids=lambda options: "-".join(options),
)
def test_it_returns_what_generate_returns(tiny, options):
    model, inputs = tiny[0], padded(tiny[1], PROMPTS)
    ours, theirs = (
        model.generate(**inputs, **options, custom_generate=custom_generate),
        model.generate(**inputs, **options),
    )
    assert ours.dtype == theirs.dtype
    assert ours.tolist() == theirs.tolist()


@pytest.mark.parametrize("num_beams", [1, 2])
def test_it_returns_generates_output_class(tiny, num_beams):
    inputs = {**padded(tiny[1], PROMPTS[:1]), "max_new_tokens": 5, "return_dict_in_generate": True}
    ours = tiny[0].generate(**inputs, num_beams=num_beams, custom_generate=custom_generate)
    theirs = tiny[0].generate(**inputs, num_beams=num_beams)
    assert type(ours) is type(theirs)
    assert torch.equal(ours.sequences, theirs.sequences)


def test_sampling_speculates_and_follows_torchs_seed(tiny):
    inputs = {**padded(tiny[1], PROMPTS), "max_new_tokens": 30, "do_sample": True, "temperature": 0.7, "top_p": 0.9}
    steps = []

    def sample(seed, policy):
        torch.manual_seed(seed)
        return tiny[0].generate(**inputs, custom_generate=custom_generate, drafts=policy, on_step=steps.append).tolist()

    assert sample(2, PLAIN) != sample(1, PLAIN) == sample(1, EAGER)
    assert accepted(steps[-1]) > 0


def test_stop_strings_equal_transformers(real):
    model, tokenizer = real
    inputs = {**padded(tokenizer, ["one, two, three, one, two, three, one,", "1 2 3"]), "max_new_tokens": 5}
    theirs = model.generate(**inputs, stop_strings=[" three", "5"], tokenizer=tokenizer)
    ours = model.generate(**inputs, stop=[" three", "5"], stop_tokenizer=tokenizer, custom_generate=custom_generate)
    assert ours.tolist() == theirs.tolist()
    assert ours[0, -1] == tokenizer.pad_token_id


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"no_repeat_ngram_size": 2}, "NoRepeatNGram"),
        ({"do_sample": True, "typical_p": 0.5}, "Typical"),
        ({"max_time": 9.0}, "MaxTime"),
        ({"prefix_allowed_tokens_fn": lambda *_: [1]}, "PrefixConstrained"),
        ({"logits_processor": [transformers.RepetitionPenaltyLogitsProcessor(2.0)]}, "RepetitionPenalty"),
        ({"stopping_criteria": [transformers.MaxLengthCriteria(11)]}, "MaxLength"),
        ({"sequence_bias": [[[1, 2], 1.0]]}, "sequence_bias"),
        ({"do_sample": True, "num_beams": 2}, "do_sample with num_beams"),
        ({"do_sample": True, "top_p": 0.9, "min_p": 0.1}, "min_p with top_p"),
        ({"return_dict_in_generate": True, "output_scores": True}, "output_scores"),
        ({"cache_implementation": "static"}, "cache_implementation"),
        ({Architecture(tiny_model()).cache_keyword: transformers.DynamicCache()}, "cache of the caller's"),
        ({"position_ids": torch.arange(3, 11)[None]}, "position_ids"),
        ({"prompt_lookup_num_tokens": 3}, "prompt_lookup_num_tokens"),
        ({"streamer": transformers.TextIteratorStreamer(None, skip_prompt=True)}, "streamer"),
        ({"input_ids": None, "inputs_embeds": torch.zeros(1, 8, 32)}, "inputs_embeds"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_option_that_is_not_implemented_raises(tiny, options, named):
    inputs = {**padded(tiny[1], PROMPTS[:1]), "max_new_tokens": 3} | options
    with pytest.raises(NotImplementedError, match=named):
        tiny[0].generate(**inputs, custom_generate=custom_generate)


@pytest.mark.parametrize("seed", [1, [1, 2], 2**63 - 1])
def test_the_samples_of_one_seed_differ_and_the_first_is_that_of_a_single_sample(tiny, seed):
    options = {"do_sample": True, "temperature": 2.0, "max_new_tokens": 9, "min_new_tokens": 9, "seed": seed}
    options |= {**padded(tiny[1], PROMPTS[:2]), "custom_generate": custom_generate}
    samples = tiny[0].generate(**options, num_return_sequences=3).tolist()
    assert len(set(map(tuple, samples))) == 6
    assert samples[::3] == tiny[0].generate(**options).tolist()
    assert samples == tiny[0].generate(**options, num_return_sequences=3).tolist()


def test_stop_may_be_an_iterator_and_a_failure_names_its_prompt(tiny):
    options = {**padded(tiny[1], ["b", "h"]), "custom_generate": custom_generate, "max_new_tokens": 5}
    options["sequence_bias"] = {(0,): 50.0}
    assert tiny[0].generate(**options, stop=iter(["aa"]), stop_tokenizer=tiny[1]).shape == (2, 3)
    words = [[7, token] for token in range(24)]
    with pytest.raises(GenerationError, match="prompt 2 cannot go on") as raised:
        tiny[0].generate(**options, bad_words_ids=words, do_sample=True, num_return_sequences=2)
    assert [one.finish_reason for one in raised.value.completions] == ["length", "length", "error", "error"]


@pytest.mark.parametrize("beams", [1, 2])
def test_an_output_that_the_context_cuts_is_an_error(tiny, beams):
    model, inputs = tiny_model(max_position_embeddings=24), padded(tiny[1], ["a" * 13])
    options = {"custom_generate": custom_generate, "num_beams": beams, "min_new_tokens": 11}
    assert model.generate(**inputs, max_new_tokens=11, **options).shape == (1, 24)
    with pytest.raises(GenerationError, match="prompt 1 filled the model's context of 24 after 11 new tokens"):
        model.generate(**inputs, max_new_tokens=24, **options | {"min_new_tokens": 24})


def test_a_draft_models_tokenizer_is_never_ignored(tiny):
    options = {"custom_generate": custom_generate, "drafts": DraftModel(tiny[0], tokenizer=tiny[1])}
    with pytest.raises(ValueError, match="DraftModel's tokenizer needs stop_tokenizer"):
        tiny[0].generate(**padded(tiny[1], ["a"]), max_new_tokens=2, **options)
