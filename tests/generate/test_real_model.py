"""The default model, decoded for real. Outputs are short because every pass costs CI time."""

import json

import jsonschema
import pytest

from tests.generate.models import EAGER, PLAIN, accepted, model_logprobs, padded, tokens_of, transformers_tokens
from torch_specops.decoding import DraftPolicy, generate

FOX = "The quick brown fox jumps over the lazy dog. " * 2 + "The quick brown fox"
COUNTING = "one, two, three, four, five"
RAGGED = [FOX, "Once upon a time", "a = 1\nb = 2\na = 1\nb = 2\na ="]
SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string", "maxLength": 12}, "capital": {"type": "boolean"}},
    "required": ["city", "capital"],
    "additionalProperties": False,
}
ASK_FOR_JSON = 'Rome: {"city": "Rome", "capital": true}\nLyon: {"city": "Lyon", "capital": false}\nOslo: '


def transformers_batch(model, tokenizer, prompts, /, **options):
    """Each returned sequence's new tokens, up to and with the first padding or end-of-sequence token."""
    inputs = padded(tokenizer, prompts)
    rows = model.generate(**inputs, **options)[:, inputs["input_ids"].shape[1] :].tolist()
    eos = tokenizer.eos_token_id
    return [row[: row.index(eos) + 1] if eos in row else row for row in rows]


@pytest.mark.parametrize(("drafts", "most_steps"), [(DraftPolicy(), 16), (None, 14)], ids=["n-grams", "default"])
def test_greedy_equals_transformers_while_requests_leave(drafts, most_steps, real):
    turn = [{"role": "user", "content": "What is the capital of France?"}]
    prompts = [*RAGGED, real[1].apply_chat_template(turn, add_generation_prompt=True, tokenize=False)]
    ours = generate(*real, prompts, max_tokens=16, drafts=drafts)
    assert tokens_of(ours) == transformers_batch(*real, prompts, max_new_tokens=16)
    assert [one.text for one in ours] == real[1].batch_decode(tokens_of(ours), skip_special_tokens=True)
    assert (ours[3].text, ours[3].finish_reason) == ("The capital of France is Paris.", "stop")
    assert ours[1].finish_reason == "length"
    assert ours[2].steps < ours[1].steps == most_steps


def test_a_seed_gives_the_same_tokens_with_and_without_drafts_alone_and_in_a_batch(real):
    sampling = {"temperature": 0.8, "top_p": 0.95, "seed": 3, "max_tokens": 12}
    plain = generate(*real, RAGGED, drafts=PLAIN, **sampling)
    drafted = generate(*real, RAGGED, drafts=EAGER, **sampling)
    alone = [generate(*real, [prompt], **sampling)[0] for prompt in RAGGED]
    assert tokens_of(plain) == tokens_of(drafted) == tokens_of(alone)
    assert 0 < accepted(drafted) < sum(one.num_drafted for one in drafted)
    assert generate(*real, RAGGED[1:2], **sampling | {"seed": 4})[0].token_ids != plain[1].token_ids


def test_a_seed_gives_the_same_tokens_and_logprobs_under_all_controls(real):
    tokenizer = real[1]
    lazy, period = tokenizer.encode(" lazy") + tokenizer.encode(".")
    settings = {
        "temperature": 0.8,
        "top_k": 40,
        "top_p": 0.95,
        "min_p": 0.02,
        "seed": 3,
        "min_tokens": 6,
        "max_tokens": 12,
        "repetition_penalty": 1.05,
        "frequency_penalty": 0.2,
        "presence_penalty": 0.1,
        "bad_words": ["lazy dog"],
        "logit_bias": {lazy: 3.0, period: -1.0},
        "allowed_ids": sorted({*range(5000), *tokenizer.encode(FOX)} - set(tokenizer.encode(" b"))),
        "logprobs": True,
    }
    plain, drafted = (generate(*real, RAGGED[::2], drafts=policy, **settings) for policy in (PLAIN, EAGER))
    assert tokens_of(plain) == tokens_of(drafted)
    assert accepted(drafted) > 0
    assert " lazy" in drafted[0].text and "lazy dog" not in drafted[0].text
    for one, other in zip(plain, drafted, strict=True):
        assert set(other.token_ids) <= set(settings["allowed_ids"])
        assert [entry.logprob for entry in other.logprobs] == pytest.approx([e.logprob for e in one.logprobs], abs=1e-3)


def test_repetition_penalty_and_bad_words_equal_transformers(real):
    words = [real[1].encode(" the lazy"), real[1].encode(" a")]
    (ours,) = generate(*real, [FOX], max_tokens=10, repetition_penalty=1.2, bad_words=words, drafts=EAGER)
    theirs = transformers_tokens(*real, FOX, max_new_tokens=10, repetition_penalty=1.2, bad_words_ids=words)
    assert ours.token_ids == theirs
    assert ours.num_drafted > 0 and "the lazy" not in ours.text


def test_finished_schema_output_validates(real):
    settings = {"json_schema": SCHEMA, "temperature": 0.8, "seed": 1, "max_tokens": 40}
    drafted = generate(*real, [ASK_FOR_JSON, "Write a poem."], drafts=EAGER, **settings)
    for completion in drafted:
        assert completion.finish_reason == "stop"
        jsonschema.validate(json.loads(completion.text), SCHEMA)
    assert accepted(drafted) > 0
    assert generate(*real, [ASK_FOR_JSON], drafts=PLAIN, **settings)[0].token_ids == drafted[0].token_ids


def test_min_tokens_holds_together_with_prompt_logprobs(real):
    model, tokenizer = real
    prompts, eos = [FOX, "Hi", COUNTING], tokenizer.eos_token_id
    # With this bias each request ends the moment that it may.
    ours = generate(*real, prompts, min_tokens=4, logit_bias={eos: 100}, prompt_logprobs=True, top_logprobs=2)
    for one in ours:
        assert one.token_ids.index(eos) == 4
        expected = model_logprobs(model, one.prompt_token_ids)
        assert one.prompt_logprobs[0] is None
        for row, token, entry in zip(expected[:-1], one.prompt_token_ids[1:], one.prompt_logprobs[1:], strict=True):
            assert entry.logprob == pytest.approx(row[token].item(), abs=1e-3)
            assert entry.rank == 1 + (row > row[token]).sum()
            assert list(entry.top) == row.topk(2).indices.tolist()


def test_a_stop_string_inside_accepted_drafts_stops_there(real):
    (ours,) = generate(*real, [FOX], stop=["ver th"], logprobs=True)
    assert (ours.text, ours.finish_reason, ours.stopped_by) == (" jumps o", "stop", "ver th")
    assert ours.token_ids == real[1].encode(" jumps over the")
    assert (ours.steps, ours.from_draft, len(ours.logprobs)) == (1, [True] * 3, 3)
    assert ours.num_drafted > 3


def test_a_copy_takes_few_steps_and_prose_sends_few_drafts(real):
    text = (
        "The harbour town woke slowly that morning. Fishermen mended their nets on the quay while gulls argued over "
        "yesterday's catch, and the baker carried trays of warm bread across the square."
    )
    (copy,) = generate(*real, [f"{text}\n\nAgain:\n{text[:28]}"], max_tokens=32)
    assert text[28:].startswith(copy.text)
    assert copy.steps <= 4
    sampled = {"max_tokens": 32, "temperature": 0.8, "seed": 1, "drafts": DraftPolicy()}
    (prose,) = generate(*real, ["In a shocking finding, scientists discovered"], **sampled)
    assert prose.num_drafted <= 3


def assert_beams_equal_transformers(real, prompts, stop, max_tokens):
    shared = {"num_beams": 4, "length_penalty": 0.8}
    ours = generate(*real, prompts, n_best=2, max_tokens=max_tokens, stop=stop, **shared)
    options = {"num_return_sequences": 2, "max_new_tokens": max_tokens, "stop_strings": stop or None}
    theirs = transformers_batch(*real, prompts, **shared, **options, tokenizer=real[1])
    beams = [beam for one in ours for beam in one.beams]
    # transformers pads all but its longest sequence, and its padding is the end-of-sequence id.
    longest = max(len(beam.token_ids) for beam in beams)
    padding = [[real[1].pad_token_id] if isinstance(beam.stopped_by, str) else [] for beam in beams]
    assert [(beam.token_ids + pad)[:longest] for beam, pad in zip(beams, padding, strict=True)] == theirs
    return ours


def test_beams_equal_transformers(real):
    assert_beams_equal_transformers(real, [COUNTING, "The capital of France is"], [], max_tokens=6)


def test_beams_end_before_a_stop_string_as_in_transformers(real):
    counting, _ = assert_beams_equal_transformers(real, [COUNTING, "The capital of France is"], ["six"], max_tokens=6)
    assert (counting.text, counting.stopped_by) == (", ", "six")
    assert not any("six" in beam.text for beam in counting.beams)


def test_beams_obey_a_schema(real):
    (ours,) = generate(*real, [ASK_FOR_JSON], num_beams=2, n_best=2, json_schema=SCHEMA, early_stopping=True)
    assert len({tuple(beam.token_ids) for beam in ours.beams}) == 2
    for beam in ours.beams:
        jsonschema.validate(json.loads(beam.text), SCHEMA)


@pytest.mark.long
@pytest.mark.parametrize("stop", [[], [".", "\n\n"]], ids=["plain", "stop-strings"])
def test_longer_searches_equal_transformers(real, stop):
    turn = [{"role": "user", "content": "Name a colour."}]
    prompts = [
        COUNTING,
        "def add(a, b):",
        real[1].apply_chat_template(turn, add_generation_prompt=True, tokenize=False),
    ]
    assert_beams_equal_transformers(real, prompts, stop, max_tokens=24)
