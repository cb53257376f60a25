"""The speculative loop on tiny random models, where long runs and many combinations are cheap."""

import json
import math
import subprocess
import sys

import jsonschema
import pytest
import torch
import transformers

from tests.generate.models import (
    CONTROLS,
    EAGER,
    EOS,
    LETTERS,
    LIST_SCHEMA,
    PLAIN,
    PROMPTS,
    VOCAB_SIZE,
    Free,
    RandomTrees,
    accepted,
    assert_scored_as_without_a_cache,
    differs_before_5_27,
    model_logprobs,
    tiny_model,
    tokens_of,
    transformers_tokens,
)
from torch_specops.decoding import DraftPolicy, Settings, generate
from torch_specops.decoding.architecture import Architecture
from torch_specops.decoding.model import CachedModel


@pytest.mark.parametrize("kind", ["gpt2", "gpt_neo"])
def test_requests_end_exactly_at_the_context_limit(tiny, kind):
    model, tokenizer = tiny_model(kind, max_position_embeddings=32), tiny[1]
    settings = {"max_tokens": 2**62, "min_tokens": 2**40, "allowed_ids": [0, 1], "temperature": 1.0, "seed": 0}
    prompts = [*PROMPTS, "a" * 31]
    ours = generate(model, tokenizer, prompts, drafts=EAGER, **settings)
    assert [(len(one.prompt_token_ids + one.token_ids), one.finish_reason) for one in ours] == [(32, "length")] * 5
    assert tokens_of(ours) == tokens_of(generate(model, tokenizer, prompts, drafts=PLAIN, **settings))
    with pytest.raises(ValueError, match="prompt 2 is too long: it has 32 tokens"):
        generate(model, tokenizer, ["a", "a" * 32])


@pytest.mark.parametrize("control", CONTROLS)
def test_each_control_acts_and_drafts_change_nothing(tiny, control):
    sampling = {"temperature": 0.7, "seed": [1, 2, 3, 4], "max_tokens": 40}
    plain = generate(*tiny, PROMPTS, drafts=PLAIN, **sampling, **CONTROLS[control])
    drafted = generate(*tiny, PROMPTS, drafts=EAGER, prompt_logprobs=True, **sampling, **CONTROLS[control])
    assert [(one.token_ids, one.text) for one in drafted] == [(one.token_ids, one.text) for one in plain]
    assert sum(one.num_drafted for one in drafted) > 0
    assert tokens_of(plain) != tokens_of(generate(*tiny, PROMPTS, drafts=PLAIN, **sampling))


def test_frequency_and_presence_count_the_output_and_the_accepted_drafts(tiny):
    settings = {"frequency_penalty": 0.2, "presence_penalty": 0.5, "allowed_ids": [0, 1, 2], "max_tokens": 40}
    (ours,) = generate(*tiny, PROMPTS[:1], drafts=EAGER, **settings)
    rows = model_logprobs(tiny[0], ours.prompt_token_ids + ours.token_ids)[len(ours.prompt_token_ids) - 1 :, :3]
    for place, token in enumerate(ours.token_ids):
        counts = torch.tensor([ours.token_ids[:place].count(other) for other in range(3)])
        assert token == (rows[place] - 0.2 * counts - 0.5 * (counts > 0)).argmax()
    assert accepted([ours]) > 0


@pytest.mark.parametrize("drafts", ["plain", "trees", "rejection"])
def test_processed_logprobs_are_those_that_transformers_would_sample_from(tiny, drafts):
    source = {"plain": PLAIN, "trees": RandomTrees(), "rejection": Free(tiny_model("gpt2"), 3, rejection=True)}[drafts]
    sampled = {"temperature": 1.5, "top_k": 3, "repetition_penalty": 1.2, "allowed_ids": [0, 1, 2, 3], "seed": 0}
    scores = {"logprobs": True, "prompt_logprobs": True, "top_logprobs": 5, "max_tokens": 12, "drafts": source}
    each = [Settings(**sampled, **scores, processed_logprobs=processed) for processed in (True, False)]
    ours, raw = generate(*tiny, PROMPTS[:1] * 2, settings=each)
    assert_scored_as_without_a_cache(tiny[0], [raw])
    assert [own and own.rank for own in ours.prompt_logprobs] == [own and own.rank for own in raw.prompt_logprobs]
    assert drafts == "plain" or accepted([ours]) > 0
    processors = transformers.LogitsProcessorList([transformers.RepetitionPenaltyLogitsProcessor(1.2)])
    processors += [transformers.TemperatureLogitsWarper(1.5), transformers.TopKLogitsWarper(3)]
    for place, (token, entry) in enumerate(zip(ours.token_ids, ours.logprobs, strict=True)):
        history = torch.tensor([ours.prompt_token_ids + ours.token_ids[:place]])
        logits = tiny[0](history).logits[:, -1].detach().index_fill(1, torch.arange(4, VOCAB_SIZE), -math.inf)
        expected = processors(history, logits)[0].log_softmax(-1)
        assert entry.logprob == pytest.approx(expected[token].item(), abs=1e-3)
        assert entry.top == pytest.approx(
            {i: own for i, own in enumerate(expected.tolist()) if own > -math.inf}, abs=1e-3
        )


def test_repetition_penalty_and_bad_words_equal_transformers(tiny):
    free = tokens_of(generate(*tiny, PROMPTS, max_tokens=8, stop_ids=[]))
    # The first word begins in the prompt.
    words = [[tiny[1].encode(PROMPTS[0])[-1], free[0][0]], free[1][2:4], free[2][1:4]]
    ours = generate(*tiny, PROMPTS, max_tokens=30, repetition_penalty=1.1, bad_words=words, drafts=EAGER)
    options = {"max_new_tokens": 30, "repetition_penalty": 1.1, "bad_words_ids": words}
    assert tokens_of(ours) == [transformers_tokens(*tiny, prompt, **options) for prompt in PROMPTS]


def test_a_finished_schema_ends_even_before_min_tokens(tiny):
    for one in generate(*tiny, PROMPTS, json_schema=LIST_SCHEMA, min_tokens=100, drafts=EAGER):
        assert one.stopped_by == EOS
        jsonschema.validate(json.loads(one.text), LIST_SCHEMA)


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"type": "array", "items": {"const": 1}, "minItems": 2, "uniqueItems": True}, "breaks .*`uniqueItems`"),
        ({"$ref": "other.json"}, "refers to other.json, which is not inside it"),
    ],
)
def test_output_that_breaks_what_no_mask_enforces_is_an_error(tiny, schema, message):
    brackets = {LETTERS.index("["): 50, LETTERS.index("]"): 100, EOS: 100}
    with pytest.raises(ValueError, match=message):
        generate(*tiny, ["a"], json_schema=schema, logit_bias=brackets)


def test_drafts_that_hold_a_stop_token_leave_the_grammar_intact(tiny):
    prompt = 'a"ab"</s>a"ab"</s>a'
    (ours,) = generate(*tiny, [prompt], json_schema={"const": "ab"}, drafts=EAGER)
    assert (ours.text, ours.steps, ours.num_drafted) == ('"ab"', 1, 4)


def test_a_special_token_works_as_a_stop_string(tiny):
    (ours,) = generate(*tiny, ["a"], stop=["</s>"], stop_ids=[], logit_bias={EOS: 100})
    assert (ours.token_ids, ours.text, ours.finish_reason) == ([EOS], "", "stop")


def test_a_dead_end_is_an_error_unless_the_request_stops_before_it(tiny):
    settings = {"allowed_ids": [0], "bad_words": [[1, 0, 0]], "drafts": EAGER}
    with pytest.raises(ValueError, match=r"prompt 1 cannot go on: .* leave no token"):
        generate(*tiny, ["bab"], **settings)
    (ours,) = generate(*tiny, ["bab"], stop=["a"], **settings)
    assert (ours.token_ids, ours.from_draft) == ([0], [True])


@pytest.mark.parametrize("num_beams", [1, 2])
def test_nan_logits_are_an_error(tiny, num_beams):
    model = tiny_model()
    model.lm_head.weight.data[3] = math.nan
    with pytest.raises(ValueError, match="NaN"):
        generate(model, tiny[1], ["a"], num_beams=num_beams)


def test_unseeded_requests_differ_and_follow_torchs_seed(tiny):
    runs = []
    for _ in range(2):
        torch.manual_seed(5)
        runs.append(tokens_of(generate(*tiny, ["a", "a"], temperature=2.0, max_tokens=20, stop_ids=[])))
    assert runs[0] == runs[1]
    assert runs[0][0] != runs[0][1]


@differs_before_5_27("logits_to_keep takes no mask, so the head gets every column that any request wants")
def test_finished_requests_leave_and_only_needed_rows_reach_the_head(tiny):
    model, rows = tiny_model(), []
    model.lm_head.register_forward_hook(lambda module, inputs, output: rows.append(output.numel() // VOCAB_SIZE))
    seen = []
    ours = generate(model, tiny[1], PROMPTS, drafts=EAGER, max_tokens=30, on_step=lambda now: seen.append(len(now)))
    assert len({one.steps for one in ours}) > 1
    assert sum(rows) == sum(one.steps + one.num_drafted for one in ours)
    assert seen == [4] * max(one.steps for one in ours)


def test_cache_holes_do_not_pile_up(tiny):
    model, widths = tiny_model(), []
    cached = CachedModel(model, Architecture(model), 2)
    cache = cached.architecture.cache_keyword
    model.register_forward_hook(lambda module, inputs, output: widths.append(output[cache].get_seq_length()))
    with torch.no_grad():
        for step in range(1, 41):
            cached.forward([[1]] * 2, [1, 1], [[1] * 7] * 2)
            # The two requests take turns to have all their drafts rejected.
            cached.keep([range(8), []] if step % 2 else [[], range(8)])
    assert widths[-1] <= 1.15 * 180 + 8


def test_a_model_inside_torch_compile_is_recognised(tiny):
    with torch.compiler.set_stance("force_eager"):
        wrapped = generate(torch.compile(tiny[0], backend="eager"), tiny[1], PROMPTS, max_tokens=4)
    assert wrapped == generate(*tiny, PROMPTS, max_tokens=4)


def test_no_prompts_give_no_completions(tiny):
    assert generate(*tiny, []) == []


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: tiny_model("openai-gpt"), "takes no cache"),
        (lambda: tiny_model("bert", intermediate_size=8), "not an ordinary causal LM"),
        (
            lambda: transformers.T5ForConditionalGeneration(
                transformers.T5Config(vocab_size=VOCAB_SIZE, d_model=8, d_ff=8, num_layers=1)
            ),
            "encoder-decoder",
        ),
    ],
    ids=["gpt", "bert", "t5"],
)
def test_other_caches_are_refused(tiny, build, message):
    with pytest.raises(ValueError, match=f"with a cache.*{message}"):
        generate(build(), tiny[1], ["a"])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"max_tokens": 0}, "max_tokens must be at least 1"),
        ({"max_tokens": 2.5}, "max_tokens must be an integer"),
        ({"min_tokens": 9, "max_tokens": 8}, "more than max_tokens"),
        ({"temperature": math.nan}, "temperature must be finite"),
        ({"top_p": 1.5}, "top_p must be between 0 and 1"),
        ({"repetition_penalty": 0}, "must be positive"),
        ({"seed": 2**64}, "seed must be between"),
        ({"seed": [1, 2]}, "2 seeds for 1 prompts"),
        ({"stop": "end"}, "stop must be a list"),
        ({"stop": [""]}, "stop string must have between 1 and"),
        ({"bad_words": [" "]}, "must not be empty"),
        ({"bad_words": [[VOCAB_SIZE]]}, "token id in bad_words"),
        ({"logit_bias": {-1: 1.0}}, "token id in logit_bias"),
        ({"logit_bias": {1: math.inf}}, "must be finite"),
        ({"allowed_ids": []}, "at least one token"),
        ({"logprobs": 5}, "True or False"),
        ({"top_logprobs": 2}, "needs logprobs"),
        ({"processed_logprobs": True}, "processed_logprobs needs logprobs"),
        ({"json_schema": {"type": "nonsense"}}, "schema cannot be used"),
        ({"json_schema": {}, "stop_ids": []}, "needs a stop id"),
        ({"chat": True}, "chat template"),
        ({"drafts": 4}, "must be a DraftPolicy"),
        ({"length_penalty": 2.0}, "num_beams must be above 1 for length_penalty"),
        ({"num_beams": 2, "temperature": 0.5, "top_k": 3}, "cannot be combined with temperature, top_k"),
        ({"num_beams": 2, "drafts": DraftPolicy()}, "cannot be combined with drafts"),
        ({"num_beams": 2, "prompt_logprobs": True}, "cannot be combined with prompt_logprobs"),
        ({"num_beams": 2, "n_best": 3}, "more than num_beams"),
    ],
)
def test_bad_settings_are_named(tiny, settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        generate(*tiny, ["a"], **settings)


@pytest.mark.parametrize(
    ("prompts", "message"),
    [("abc", "must be a list"), (["a", ""], "prompt 2 is empty"), ([[]], "is empty"), (["\udcff"], "not valid UTF-8")],
    ids=["string", "empty", "no-ids", "surrogate"],
)
def test_bad_prompts_are_named(tiny, prompts, message):
    with pytest.raises((TypeError, ValueError), match=message):
        generate(*tiny, prompts)


def test_importing_the_loop_imports_no_optional_library():
    code = (
        "import sys, torch_specops.integrations.transformers, torch_specops.cli.generate;"
        "print(sorted({'transformers', 'xgrammar', 'rich'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"
