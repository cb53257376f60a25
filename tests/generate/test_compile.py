"""With `compile=True` each step is one graph, the same graph at every size, with eager's results."""

import functools

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

from tests.generate.models import EAGER, PROMPTS, accepted
from torch_specops.decoding import generate

CONTROLS = {
    "max_tokens": 30,
    "min_tokens": 2,
    "stop": ["10]"],
    "repetition_penalty": 1.1,
    "bad_words": [[1, 2]],
    "logit_bias": {0: 1.0},
    "allowed_ids": list(range(19)),
    "json_schema": {"type": "array", "items": {"enum": ["aa", "ba", 10]}, "minItems": 3},
}


def compile_with(backend, monkeypatch):
    torch.compiler.reset()
    counter = CompileCounterWithBackend(backend)
    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend=counter))
    return counter


def test_the_speculative_step(tiny, monkeypatch):
    counter = compile_with("inductor", monkeypatch)
    settings = CONTROLS | {"temperature": 0.8, "top_p": 0.9, "seed": 1, "logprobs": True, "prompt_logprobs": True}
    for prompts in (PROMPTS, PROMPTS[1:2]):
        eager = generate(*tiny, prompts, drafts=EAGER, **settings)
        assert generate(*tiny, prompts, drafts=EAGER, compile=True, **settings) == eager
        assert accepted(eager) > 0
    assert counter.frame_count == 1


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.long)])
def test_the_beam_step(tiny, monkeypatch, backend):
    counter = compile_with(backend, monkeypatch)
    settings = CONTROLS | {"num_beams": 3, "n_best": 3, "length_penalty": 0.7}
    eager, graph = (generate(*tiny, PROMPTS, compile=on, **settings) for on in (False, True))
    assert len({one.steps for one in eager}) > 1
    for one, other in zip(eager, graph, strict=True):
        assert [beam.token_ids for beam in other.beams] == [beam.token_ids for beam in one.beams]
        assert [beam.score for beam in other.beams] == pytest.approx([beam.score for beam in one.beams], rel=1e-5)
    assert counter.frame_count == 1
