"""What `generate` takes: containers, settings for each prompt, chat messages and the model's generation config."""

import functools

import numpy as np
import pytest
import torch

from tests.generate.models import (
    CONTROLS,
    EAGER,
    EOS,
    PLAIN,
    PROMPTS,
    RandomTrees,
    tiny_model,
    tokens_of,
    transformers_tokens,
)
from tests.generate.scripted import says
from torch_specops import Settings, generate

HI = [{"role": "user", "content": "hi"}]


@pytest.mark.parametrize("container", [iter, set, tuple, np.array, lambda items: dict.fromkeys(items).keys()])
@pytest.mark.parametrize(
    ("name", "items"),
    [("stop", ["a", "0"]), ("bad_words", ["a", "0"]), ("allowed_ids", [0]), ("stop_ids", [0, 15]), ("choice", ["b"])],
)
def test_any_container_does_what_a_list_does(tiny, name, items, container):
    options = {"max_tokens": 3, "logit_bias": {} if name == "allowed_ids" else {0: 50}}
    expected = generate(*tiny, ["h"], **{name: items}, **options)
    assert generate(*tiny, ["h"], **{name: container(items)}, **options) == expected
    assert expected != generate(*tiny, ["h"], **options)


def test_prompts_seeds_and_words_may_be_iterators_arrays_or_tensors(tiny):
    ids, options = [[0, 1], [2, 3]], {"max_tokens": 5, "temperature": 1.0}
    expected = generate(*tiny, ids, seed=[1, 2], bad_words=ids, **options)
    for container in (np.array, torch.tensor, iter):
        assert generate(*tiny, container(ids), seed=container([1, 2]), bad_words=container(ids), **options) == expected
    assert generate(*tiny, np.array(["ab", "cd"]), seed=[1, 2], bad_words=map(np.array, ids), **options) == expected
    each = [Settings(seed=1), Settings(seed=2)]
    assert generate(*tiny, ids, settings=iter(each), bad_words=iter(ids), **options) == expected


@pytest.mark.parametrize(
    ("prompts", "keywords", "message"),
    [
        ({"a", "b"}, {}, "prompts must be a list, got set"),
        ([1, 2], {}, "prompt 1 must be a text, .* got a single token id"),
        (HI, {}, "prompt 1 must be a text, .* got a single message"),
        ([b"ab"], {}, "prompt 1 must be a list, got bytes"),
        (["a", None], {}, "prompt 2 must be a list, got NoneType"),
        ([["a", "b"]], {}, "token id in prompt 1 must be an integer"),
        ([[0]], {"chat": True}, "chat needs text or messages"),
        ([[{"content": "a"}]], {}, 'message 1 of prompt 1 must be a mapping with a "role"'),
        ([[{"role": "user", "text": "a"}]], {}, 'must have a text as its "content"'),
        (["a"], {"chat_template_kwargs": [1]}, "must be a mapping"),
        (["a"], {"stop": {"a": 1}}, "stop must be a list, got dict"),
        (["a"], {"stop": [b"a"]}, "each of stop must be a string, got bytes"),
        (["a"], {"stop": None}, "stop must be a list"),
        (["a"], {"seed": "1"}, "seed must be an integer"),
        (["a"], {"stop_ids": 3}, "stop_ids must be a list, got int"),
        (["a"], {"bad_words": [1, 2]}, "each of bad_words must be a list, got int"),
        (["a"], {"bad_words": [{1, 2}]}, "each of bad_words must be a list, got set"),
        (["a"], {"allowed_ids": np.array([0.5])}, "token id in allowed_ids must be an integer"),
        (["a"], {"logit_bias": [(1, 2.0)]}, "logit_bias must map token ids"),
        (["a"], {"temperature": 10**400}, "temperature must be between"),
        (
            ["a"],
            {"num_beams": 2, "length_penalty": 20},
            "128 new tokens, length_penalty must be between -15.1 and 15.1",
        ),
        (["a"], {"num_beams": 2, "length_penalty": -20}, "length_penalty must be between"),
        (["a", "b"], {"settings": [Settings()]}, "1 settings for 2 prompts"),
        (["a"], {"settings": [{"top_k": 1}]}, "list of Settings, got a dict"),
        (["a", "b"], {"settings": [Settings(), Settings(stop_ids=[99])]}, "prompt 2: a token id in stop_ids"),
        (["a"], {"settings": Settings(), "generation_config": True}, "Settings.from_model"),
    ],
    ids=lambda value: value if isinstance(value, str) and " " in value else "",
)
def test_what_cannot_be_taken_is_refused_by_name(tiny, prompts, keywords, message):
    with pytest.raises((TypeError, ValueError), match=message):
        generate(*tiny, prompts, **keywords)


def test_each_prompt_gets_in_a_batch_what_its_settings_give_it_alone(tiny):
    sampled = [{"temperature": 0.7, "seed": seed, **control} for seed, control in enumerate(CONTROLS.values())]
    others = [
        {},
        {"max_tokens": 3, "min_tokens": 3, "logprobs": True, "top_logprobs": 1},
        {"stop_ids": [0, 3], "logprobs": True, "prompt_logprobs": True, "top_logprobs": 3},
        {"choice": ["ab", "ba"], "stop_ids": [20], "prompt_logprobs": True},
        {"num_beams": 2, "regex": "[ab]+", "max_tokens": 5},
        {"num_beams": 2, "n_best": 2, "stop": ["a"], "max_tokens": 7},
        {"num_beams": 3, "length_penalty": 0.5, "max_tokens": 4},
    ]
    each = [Settings(**{"max_tokens": 30 if "min_tokens" in own else 14} | own) for own in sampled + others]
    prompts = (PROMPTS * len(each))[: len(each)]

    def summary(one):
        scores = [*one.logprobs, *one.prompt_logprobs]
        scored = [entry and (entry.rank, list(entry.top)) for entry in scores]
        return one.token_ids, one.text, one.stopped_by, scored, [beam.token_ids for beam in one.beams]

    alone = [summary(generate(*tiny, [prompt], settings=own)[0]) for prompt, own in zip(prompts, each, strict=True)]
    assert list(map(summary, generate(*tiny, prompts, settings=each))) == alone
    for drafts in (EAGER, RandomTrees()):
        assert list(map(summary, generate(*tiny, prompts[:-3], settings=each[:-3], drafts=drafts))) == alone[:-3]


def test_prompts_with_different_settings_share_their_passes(tiny):
    steps, each = [], [Settings(temperature=1.0, seed=0), Settings(regex="a+"), Settings(repetition_penalty=2)]
    generate(*tiny, PROMPTS[:3], settings=each, min_tokens=5, max_tokens=5, drafts=PLAIN, on_step=steps.append)
    assert len(steps) == 5


@pytest.mark.parametrize(
    ("prompt", "keywords", "text"),
    [
        (HI, {}, "@user:hi\n@"),
        ("hi", {"system": "S"}, "@system:S\n@user:hi\n@"),
        ([{"role": "system", "content": "own"}, *HI], {"system": "S"}, "@system:own\n@user:hi\n@"),
        ("hi", {"chat_template_kwargs": {"enable_thinking": False}}, "@user:hi\n@<think></think>"),
        (
            [*HI, {"role": "assistant", "content": "so"}],
            {"chat_template_kwargs": {"continue_final_message": True}},
            "@user:hi\n@assistant:so",
        ),
    ],
)
def test_messages_go_through_the_chat_template(prompt, keywords, text):
    model, tokenizer = says()
    (ours,) = generate(model, tokenizer, [prompt], **keywords)
    assert tokenizer.decode(ours.prompt_token_ids) == text.replace("@", "<|im_start|>")


def test_a_templates_refusal_names_the_prompt():
    with pytest.raises(ValueError, match="the chat template refuses prompt 2: no robots"):
        generate(*says(), ["a", [{"role": "robot", "content": "a"}]])


@pytest.mark.parametrize(
    "config",
    [
        {"repetition_penalty": 1.5, "suppress_tokens": [9], "bad_words_ids": [[EOS], [3]], "min_new_tokens": 4},
        {"num_beams": 3, "length_penalty": 0.5},
        {"do_sample": True, "temperature": 3.0, "top_k": 1},
    ],
    ids=["controls", "beams", "sampling"],
)
def test_the_generation_config_gives_transformers_tokens_on_request(tiny, config):
    model, tokenizer = tiny_model(), tiny[1]
    model.generation_config.update(max_new_tokens=9, **config)
    ours = generate(model, tokenizer, PROMPTS[:2], generation_config=True)
    assert tokens_of(ours) == [transformers_tokens(model, tokenizer, prompt) for prompt in PROMPTS[:2]]
    assert generate(model, tokenizer, ["a"], max_tokens=12) == generate(*tiny, ["a"], max_tokens=12)


def test_keywords_override_the_generation_config():
    model = tiny_model()
    model.generation_config.update(do_sample=True, temperature=0.6, top_p=0.9)
    unset = {"bad_words": [], "logit_bias": {}}
    assert Settings.from_model(model, top_p=0.5) == Settings(temperature=0.6, top_k=50, top_p=0.5, **unset)
    assert Settings.from_model(model, temperature=0) == Settings(**unset)
    assert Settings.from_model(model, num_beams=2) == Settings(num_beams=2, **unset)
    model.generation_config.no_repeat_ngram_size = 3
    with pytest.raises(ValueError, match="sets no_repeat_ngram_size, which generate does not implement"):
        Settings.from_model(model)


@pytest.mark.parametrize("cut", [{"top_p": 0.9}, {"top_k": 5}, {"min_p": 0.1}])
def test_a_cut_without_a_temperature_says_that_it_has_no_effect(tiny, cut, recwarn):
    generate(*tiny, ["a", "b"], max_tokens=1, temperature=0.5, **cut)
    assert not recwarn
    generate(*tiny, ["a", "b"], max_tokens=1, **cut)
    (warning,) = recwarn
    assert str(warning.message).startswith(f"{next(iter(cut))} has no effect without a temperature")
    assert warning.filename == __file__


@pytest.mark.parametrize(
    ("config", "message", "way_out"),
    [
        ({"do_sample": True, "top_p": 0.9, "min_p": 0.1}, "min_p with top_p", {"temperature": 0}),
        ({"do_sample": True, "top_p": 0.9, "min_p": 0.1}, "min_p with top_p", {"min_p": 0}),
        ({"do_sample": True, "typical_p": 0.9}, "typical_p", {"temperature": 0}),
        ({"do_sample": True, "num_beams": 2}, "do_sample with num_beams", {"num_beams": 1}),
        ({"num_beams": 2, "renormalize_logits": True}, "renormalize_logits", {"num_beams": 1}),
    ],
)
def test_a_generation_config_is_refused_only_for_what_stays_in_force(config, message, way_out):
    model = tiny_model()
    model.generation_config.update(**config)
    with pytest.raises(ValueError, match=message):
        Settings.from_model(model)
    assert vars(Settings.from_model(model, **way_out)).items() >= way_out.items()


def test_parts_never_reach_the_model_as_a_python_list():
    with pytest.raises(ValueError, match="cannot take a list of parts"):
        generate(*says(), [[{"role": "user", "content": [{"type": "text", "text": "hi"}]}]])


def test_empty_template_keywords_imply_chat():
    assert generate(*says(), ["hi"], chat_template_kwargs={}) == generate(*says(), [HI])


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("temprature", "temperature"),
        ("TOP_K", "top_k"),
        ("max_new_tokens", "max_tokens"),
        ("max_length", "max_tokens"),
        ("num_return_sequences", "n"),
        ("do_sample", "temperature"),
        ("stop_token_ids", "stop_ids"),
        ("eos_token_id", "stop_ids"),
        ("bad_words_ids", "bad_words"),
        ("guided_regex", "regex"),
        ("schema", "json_schema"),
        ("max_completion_tokens", "max_tokens"),
        ("guided_json", "json_schema"),
        ("stop_strings", "stop"),
        ("num_samples", "n"),
        ("temp", "temperature"),
        ("enable_thinking", "chat_template_kwargs"),
        ("sytem", "system"),
    ],
)
def test_an_unknown_keyword_names_itself_and_the_nearest(tiny, given, meant):
    run = functools.partial(generate, *tiny, ["a"])
    calls = [run, functools.partial(run, settings=Settings()), functools.partial(run, generation_config=True)]
    calls += [Settings, functools.partial(Settings.from_model, tiny[0])] if meant != "system" else []
    for call in calls:
        with pytest.raises(TypeError, match=f"unknown keyword '{given}'; the nearest is '{meant}'"):
            call(**{given: 1})
