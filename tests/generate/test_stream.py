"""`stream`: `generate`'s text in pieces, and no work that was not asked for."""

import itertools
import weakref

import pytest
import torch

from tests.generate.models import PLAIN, PROMPTS, THREE_TOKENS, tiny_model
from tests.generate.scripted import says
from tests.generate.test_architectures import SCHEMES, prompts_of
from tests.generate.test_stateful import stateful_model
from torch_specops import GenerationError, Settings, generate, stream
from torch_specops.decoding.architecture import Architecture


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"n": 2, "temperature": 1.0, "seed": 0, "stop": ["ab", "c0"]},
        {"settings": [Settings(num_beams=2), Settings(), Settings(regex="a{3}"), Settings(drafts=PLAIN)]},
    ],
    ids=["plain", "samples", "several-loops"],
)
def test_the_chunks_add_up_to_what_generate_returns(tiny, options):
    chunks = list(stream(*tiny, PROMPTS, max_tokens=12, **options))
    for index, whole in enumerate(generate(*tiny, PROMPTS, max_tokens=12, **options)):
        *early, last = own = [chunk for chunk in chunks if chunk.index == index]
        assert ("".join(chunk.text for chunk in own), last.completion) == (whole.text, whole)
        assert all(chunk.text and chunk.completion is None for chunk in early)


def test_half_a_character_and_the_start_of_a_stop_string_wait():
    chunks = stream(*says("?aé<b>c"), ["?"], stop=["<x", ">c"], drafts=PLAIN)
    assert [chunk.text for chunk in chunks] == ["a", "é", "<b", ""]


def test_closing_it_stops_the_model_and_frees_the_cache(tiny):
    model, caches = tiny_model(), []
    keyword = Architecture(model).cache_keyword
    model.register_forward_hook(lambda _, __, output: caches.append(weakref.ref(output[keyword])))
    chunks = stream(model, tiny[1], ["a"], drafts=PLAIN, **THREE_TOKENS)
    assert not caches
    assert len(list(itertools.islice(chunks, 3))) == len(caches) == 3
    assert torch.is_grad_enabled() and "forward" not in vars(model.model.layers[0].mlp.up_proj)
    assert caches[-1]() is not None
    chunks.close()
    assert (list(chunks), len(caches), caches[-1]()) == ([], 3, None)


def test_bad_arguments_are_refused_at_once_and_a_failure_comes_last(tiny):
    with pytest.raises(TypeError, match="the nearest is 'max_tokens'"):
        stream(*tiny, ["a"], max_token=1)
    with pytest.warns(UserWarning, match="no effect") as caught:
        stream(*tiny, ["a"], top_k=1)
    assert caught[0].filename == __file__
    ended = []
    with pytest.raises(GenerationError, match="prompt 1 cannot go on"):
        for chunk in stream(*tiny, ["b", "c"], allowed_ids=[0], bad_words=[[1, 0]], max_tokens=3):
            ended += [chunk.completion.finish_reason] if chunk.completion else []
    assert ended == ["error", "length"]


@pytest.mark.parametrize("kind", ["recurrent_gemma", "dynamic"])
def test_two_streams_do_not_share_what_a_model_keeps_in_its_modules(tiny, kind):
    model = tiny_model("llama", **SCHEMES[kind][1]) if kind in SCHEMES else stateful_model(kind)
    prompts, options = prompts_of([30, 12]), THREE_TOKENS | {"max_tokens": 9, "drafts": PLAIN, "logprobs": True}
    alone = [generate(model, tiny[1], [prompt], **options)[0] for prompt in prompts]
    *_, last = zip(*(stream(model, tiny[1], [prompt], **options) for prompt in prompts), strict=True)
    assert [chunk.completion for chunk in last] == alone
