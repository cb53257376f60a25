"""`beam_step` on small tables, and whole searches against transformers on a tiny model."""

import itertools
import json
import math
import pkgutil

import jsonschema
import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.utils._pytree import tree_leaves

from tests.generate.models import EOS, PROMPTS, padded, tiny_model, transformers_tokens
from torch_specops import Status, StopReason, pack_stop_strings, pack_token_ids, pack_vocab
from torch_specops.beam_search import BeamState, beam_step
from torch_specops.decoding import generate

NEVER = -math.inf


def start(width, prompt_lengths=(1,), room=9):
    tokens = torch.zeros(len(prompt_lengths), max(prompt_lengths) + room, dtype=torch.int64)
    return BeamState.start(tokens, torch.tensor(prompt_lengths), width)


def step(state, rows, eos=(0,), max_tokens=99, min_tokens=0, **options):
    batch = len(state.done)
    limits = torch.tensor([min_tokens] * batch), torch.tensor([max_tokens] * batch)
    return beam_step(state, torch.tensor(rows), *limits, pack_token_ids([eos] * batch), **options)


def finished(state, request=0):
    pool = state.finished
    return [
        (pool.tokens[request, place, state.prompt_lengths[request] : pool.lengths[request, place]].tolist(), score)
        for place, score in enumerate(pool.scores[request].tolist())
        if score > NEVER
    ]


@pytest.mark.parametrize("min_tokens", [0, 2])
def test_a_stop_string_ends_only_the_beam_that_spells_it(min_tokens):
    strings = {"stop_strings": pack_stop_strings([["bc"]]), "vocab": pack_vocab([b"", b"a", b"b", b"cd"])}
    first = step(start(2), [[NEVER, -2.0, -1.0, NEVER]] * 2, **strings)
    second = step(first.state, [[NEVER, -9.0, NEVER, -1.0]] * 2, min_tokens=min_tokens, **strings)
    if min_tokens:
        assert finished(second.state) == []
        return
    assert finished(second.state) == [([2, 3], -1.0)]
    assert (second.state.finished.reason[0, 0], second.state.finished.overshoot[0, 0]) == (StopReason.STOP_STRING, 1)
    assert second.state.tokens[0, :, 1:3].tolist() == [[1, 3], [2, 1]]
    assert second.parents.tolist() == [[1, 0]]


def test_the_length_penalty_counts_only_generated_tokens():
    state = step(start(2, [100]), [[NEVER, -1.0, -1.5]] * 2).state
    state = step(state, [[-1.0, NEVER, NEVER], [NEVER, NEVER, -0.75]]).state
    for _ in range(3):
        state = step(state, [[NEVER, NEVER, -0.125]] * 2).state
    state = step(state, [[-0.375, NEVER, NEVER]] * 2).state
    assert finished(state) == [([2, 2, 2, 2, 2, 0], -0.5), ([1, 0], -1.0)]
    assert state.done.tolist() == [True]


def test_beams_stay_alive_when_all_the_best_candidates_stop():
    state = step(start(2), [[NEVER, NEVER, -1.0, -1.5]] * 2, eos=(0, 1)).state
    result = step(state, [[-0.1, -0.2, -5.0, -9.0]] * 2, eos=(0, 1))
    assert (result.token_ids.tolist(), result.state.scores.tolist()) == ([[2, 2]], [[-6.0, -6.5]])
    assert [tokens for tokens, _ in finished(result.state)] == [[2, 0], [2, 1]]


def test_a_done_request_is_frozen_while_another_runs():
    state = step(start(1, [1, 2]), [[NEVER, -1.0], [NEVER, -1.0]]).state
    state = step(state, [[-1.0, -2.0], [NEVER, -1.0]]).state
    assert state.done.tolist() == [True, False]
    # Had it gone on, the first request would have ended with -3.2 over 4 tokens, and displaced its -1.
    for rows in ([[NEVER, -0.1], [NEVER, -1.0]], [[-0.1, NEVER], [NEVER, -1.0]]):
        result = step(state, rows)
        state = result.state
        assert (state.done.tolist(), result.parents.tolist()) == ([True, False], [[0], [1]])
    assert finished(state) == [([1, 0], -1.0)]
    assert state.lengths.tolist() == [3, 6]


def test_a_beam_ends_when_it_fills_its_history():
    state = step(start(2, room=1), [[NEVER, -1.0, -2.0]] * 2).state
    assert finished(state) == [([1], -1.0), ([2], -2.0)]
    assert (state.done.tolist(), state.finished.reason.tolist()) == ([True], [[StopReason.LENGTH] * 2])


def test_a_flagged_request_is_done_and_spares_the_others():
    result = step(start(1, [1, 1, 1]), [[math.nan, -1.0], [NEVER, NEVER], [NEVER, -1.0]])
    assert result.status.tolist() == [Status.NOT_FINITE, Status.ALL_BANNED, Status.OK]
    assert (result.state.done.tolist(), result.token_ids.tolist()) == ([True, True, False], [[0], [0], [1]])


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="num_beams must be between 1 and 128"):
        start(0)
    with pytest.raises(ValueError, match="stop_strings and vocab come together"):
        step(start(1), [[0.0]], vocab=pack_vocab([b"a"]))
    with pytest.raises(ValueError, match="early_stopping must be"):
        step(start(1), [[0.0]], early_stopping="always")


def test_the_step_reads_no_tensor_on_the_host():
    with FakeTensorMode():
        state = BeamState.start(torch.empty(2, 9, dtype=torch.int32), torch.empty(2, dtype=torch.int32), 3)
        counts = torch.empty(2, dtype=torch.int32)
        result = beam_step(state, torch.empty(6, 5), counts, counts, counts[:, None], early_stopping=True)
    assert [(leaf.shape, leaf.dtype) for leaf in tree_leaves(result.state)] == [
        (leaf.shape, leaf.dtype) for leaf in tree_leaves(state)
    ]


@pytest.mark.parametrize(
    ("early_stopping", "length_penalty"), list(itertools.product([False, True, "never"], [-0.5, 0.0, 1.0, 2.0]))
)
def test_a_search_equals_transformers(tiny, early_stopping, length_penalty):
    model, tokenizer = tiny
    shared = {"num_beams": 3, "length_penalty": length_penalty, "early_stopping": early_stopping}
    shared |= {"repetition_penalty": 1.2}
    stop_ids, words = [EOS, 3, 9], [[4, 5], [6]]
    ours = generate(*tiny, PROMPTS, n_best=3, min_tokens=2, max_tokens=12, stop_ids=stop_ids, bad_words=words, **shared)
    inputs = padded(tokenizer, PROMPTS)
    # Older releases' repetition penalty counts the padding, so that is a token which is banned anyway.
    inputs["input_ids"].masked_fill_(inputs["attention_mask"] == 0, 6)
    options = {"min_new_tokens": 2, "max_new_tokens": 12, "eos_token_id": stop_ids, "bad_words_ids": words}
    theirs = model.generate(
        **inputs, **shared, **options, num_return_sequences=3, return_dict_in_generate=True, output_scores=True
    )
    beams = [beam for one in ours for beam in one.beams]
    rows = theirs.sequences[:, inputs["input_ids"].shape[1] :].tolist()
    assert [beam.token_ids + [EOS] * (len(rows[0]) - len(beam.token_ids)) for beam in beams] == rows
    assert [beam.score for beam in beams] == pytest.approx(theirs.sequences_scores.tolist(), rel=1e-4)
    assert all(one.token_ids == one.beams[0].token_ids for one in ours)


def test_a_schema_with_fewer_outputs_than_beams_returns_them_all(tiny):
    schema = {"enum": ["ab", "ba", 10]}
    for one in generate(*tiny, PROMPTS, num_beams=5, n_best=5, json_schema=schema, min_tokens=3):
        assert sorted(beam.text for beam in one.beams) == ['"ab"', '"ba"', "10"]
        jsonschema.validate(json.loads(one.text), schema)


def test_min_tokens_holds_with_beams(tiny):
    (ours,) = generate(*tiny, ["a"], num_beams=2, n_best=2, min_tokens=5, logit_bias={EOS: 100})
    assert [beam.token_ids.index(EOS) for beam in ours.beams] == [5, 5]


def test_a_large_length_penalty_that_fits_fp32_equals_transformers(tiny):
    (ours,) = generate(*tiny, ["a"], num_beams=2, length_penalty=20.0, max_tokens=30)
    assert ours.token_ids == transformers_tokens(*tiny, "a", num_beams=2, length_penalty=20.0, max_new_tokens=30)


@pytest.mark.parametrize(("loop", "num_beams"), [("beams._constrained_step", 2), ("speculate.speculative_step", 1)])
def test_the_histories_follow_the_output_and_not_max_tokens(tiny, monkeypatch, loop, num_beams):
    sizes, run_step = [], pkgutil.resolve_name(f"torch_specops.decoding.{loop}")

    def measured(*arguments):
        sizes.extend(leaf.numel() for leaf in tree_leaves(arguments) if isinstance(leaf, torch.Tensor))
        return run_step(*arguments)

    monkeypatch.setattr(f"torch_specops.decoding.{loop}", measured)
    model = tiny_model(max_position_embeddings=10**6)
    (ours,) = generate(model, tiny[1], ["a"], num_beams=num_beams, max_tokens=10**6, regex="[ab]{20}")
    assert len(ours.token_ids) == 21
    assert max(sizes) < 1000
