"""Whole engines with our plugins, against the same engine with none and without speculation."""

import functools
import math
import re

import pytest
from vllm.sampling_params import StructuredOutputsParams

from tests.peers.tiny_model import EOS, save_tiny_model, token_of
from tests.peers.vllm_engine.engine import MAX_LEN, run_engine

LOOP, STORY = "abc abc abc ab", "the ferry leaves at six and the ferry returns at nine; the ferry"
A, B, C = map(token_of, "abc")


def request(prompt, **params):
    return prompt, {"temperature": 0, "max_tokens": 20} | params


GREEDY = {
    "plain": request(LOOP, max_tokens=31, logprobs=2),
    "one token": request("x", max_tokens=1, logprobs=0),
    # The grammar leaves fewer tokens than there are logprobs to list.
    "grammar": request("hello", structured_outputs=StructuredOutputsParams(regex="[a-c]{9}-[de]{5}"), logprobs=5),
    "min_tokens": request(STORY, min_tokens=7, logit_bias={EOS: 40}, prompt_logprobs=1),
    "ignored stop": request(LOOP, min_tokens=3, logit_bias={EOS: 40}, ignore_eos=True, max_tokens=14),
    "penalties": request(LOOP, repetition_penalty=1.2, frequency_penalty=0.3, presence_penalty=0.5, logprobs=1),
    "bans": request(LOOP, allowed_token_ids=[A, B, C], bad_words=["aaa", "bbb", "ccc"]),
    "stop string": request("hello", allowed_token_ids=[A, B], frequency_penalty=0.5, stop=["ab", "ba"]),
    "to the model's length": request(STORY + " leaves at six and", max_tokens=MAX_LEN),
}
SEEDED = {
    "cool": request(LOOP, temperature=0.3, seed=1),
    "filtered": request(STORY, temperature=0.8, top_k=6, top_p=0.8, min_p=0.05, frequency_penalty=0.2, seed=2),
    "other seed": request(LOOP, temperature=0.3, seed=3),
}
# The step lacks listed logprobs, so vLLM edits the logits of every step that this request is in.
BESIDE_A_LIST = {"listed": request(LOOP, logprob_token_ids=[A, B], max_tokens=40)} | {
    f"{name} again": each for name, each in SEEDED.items()
}
DEAD_ENDS = {
    "dead at once": request(LOOP, allowed_token_ids=[A], bad_words=["a"], logprobs=1, prompt_logprobs=1),
    "dead after chunks": request(STORY, allowed_token_ids=[A], bad_words=["a"], temperature=1),
    "dead later": request(LOOP, allowed_token_ids=[A], bad_words=["aaaa"], ignore_eos=True, min_tokens=9, logprobs=1),
    "beside them": GREEDY["plain"],
}
DEAD_ENDS_BESIDE_A_LIST = {
    "dead beside a list": request(LOOP, allowed_token_ids=[A], bad_words=["aaaa"], logprob_token_ids=[A, B])
}
TOKENS_BEFORE_THE_END = {"dead at once": 0, "dead after chunks": 0, "dead later": 3, "dead beside a list": 3}
ERROR = ("error", "No token can be sampled, because every token is banned")
BATCHES = GREEDY, SEEDED, BESIDE_A_LIST, DEAD_ENDS, DEAD_ENDS_BESIDE_A_LIST
NGRAM = {"method": "specops_ngram", "num_speculative_tokens": 3, "prompt_lookup_min": 1, "prompt_lookup_max": 3}
TABLE = {"method": "specops_table", "num_speculative_tokens": 3}
DRAFT_MODEL = {"method": "draft_model", "num_speculative_tokens": 3}
DRAFT_MODEL |= {"draft_sample_method": "probabilistic", "rejection_sample_method": "block"}
ENGINES = {
    "vllm": ("", None),
    "step alone": ("specops_step", None),
    "ngram and sampler": ("specops,specops_sampler", NGRAM),
    "ngram and step": ("specops,specops_step", NGRAM),
    "table": ("specops", TABLE),
    "draft model": ("specops_step", DRAFT_MODEL),
}
OURS = list(ENGINES)[1:]
STEPS = [name for name in OURS if "sampler" not in name]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def run(model, tmp_path_factory):
    @functools.cache
    def run(name):
        plugins, speculation = ENGINES[name]
        if speculation is DRAFT_MODEL:
            speculation = speculation | {"model": save_tiny_model(tmp_path_factory.mktemp("drafter"), noise=0.05)}
        return run_engine(model, plugins, *BATCHES, speculative_config=speculation)

    return run


def assert_same_scores(ours, theirs):
    """Banned tokens tie at -inf, so which of them fill up a list is arbitrary."""
    assert [len(place) for place in ours] == [len(place) for place in theirs]
    for places in zip(ours, theirs, strict=True):
        mine, vllms = ({token: each for token, each in place.items() if each[0] > -math.inf} for place in places)
        assert mine == {token: (pytest.approx(logprob, abs=1e-3), rank) for token, (logprob, rank) in vllms.items()}


def test_the_requests_end_in_different_ways_and_their_logits_processors_bite(run):
    answers = run("vllm").answers
    assert {answers[name].ending[0] for name in GREEDY} == {"stop", "length"}
    assert answers["min_tokens"].tokens.index(EOS) == 7 and len(answers["min_tokens"].prompt_logprobs) == len(STORY) - 1
    assert answers["ignored stop"].tokens[3:] == [EOS] * 11
    assert answers["penalties"].tokens != answers["plain"].tokens[:20]
    assert len(set(answers["bans"].tokens)) > 1 and answers["stop string"].ending[1] in ("ab", "ba")
    assert len(answers["to the model's length"].tokens) == MAX_LEN - len(GREEDY["to the model's length"][0])
    assert run("vllm").log == []


@pytest.mark.parametrize("engine", OURS)
@pytest.mark.parametrize("name", [*GREEDY, "listed", "beside them"])
def test_a_greedy_request_gets_the_text_and_logprobs_of_plain_decoding(run, engine, name):
    ours, plain = run(engine).answers[name], run("vllm").answers[name]
    assert (ours.tokens, ours.ending) == (plain.tokens, plain.ending)
    assert_same_scores(ours.logprobs, plain.logprobs)
    assert_same_scores(ours.prompt_logprobs, plain.prompt_logprobs)


@pytest.mark.parametrize("engine", [name for name in OURS if ENGINES[name][1]])
def test_some_drafts_are_accepted_and_some_are_not(run, engine):
    assert 0.1 < sum(run(engine).accepted) / sum(run(engine).drafted) < 0.9


@pytest.mark.parametrize("engine", [name for name in STEPS if ENGINES[name][1] is not DRAFT_MODEL])
def test_a_seed_gives_one_text_with_or_without_drafts_and_whoever_edits_the_logits(run, engine):
    ours, alone = run(engine).answers, run("step alone").answers
    for name in SEEDED:
        assert ours[name].tokens == ours[f"{name} again"].tokens == alone[name].tokens
    assert len({tuple(answer.tokens[:20]) for answer in (ours["cool"], ours["other seed"], ours["plain"])}) == 3


@pytest.mark.parametrize("engine", STEPS)
@pytest.mark.parametrize(("name", "count"), TOKENS_BEFORE_THE_END.items())
def test_a_request_that_cannot_be_sampled_ends_with_an_error_and_no_further_token(run, engine, name, count):
    answer = run(engine).answers[name]
    assert (answer.tokens, answer.ending) == ([A] * count, ERROR)
    assert len(answer.logprobs) == (0 if name == "dead after chunks" else count)


@pytest.mark.parametrize("engine", STEPS)
def test_the_log_says_once_what_was_left_to_vllm_and_which_requests_had_no_token(run, engine):
    left, *ended = run(engine).log
    assert left.endswith("vLLM's own code does the logits processors and logprobs, because of logprob_token_ids")
    names = [name for batch in BATCHES for name in batch]
    pattern = r"torch-specops: request (\d+)-\w+ ends with an error, because every token is banned"
    assert sorted(names[int(re.fullmatch(pattern, line)[1])] for line in ended) == sorted(TOKENS_BEFORE_THE_END)


def test_the_rejection_sampler_alone_ends_a_request_in_a_step_with_drafts(run):
    for name in ("dead later", "dead beside a list"):
        answer = run("ngram and sampler").answers[name]
        assert (answer.tokens, answer.ending) == ([A] * 3, ERROR)


@pytest.fixture(scope="module")
def tenants(model):
    """As in a server, the scheduler's process is not the one that made the configuration."""
    salts = [{"cache_salt": "first"}, {"cache_salt": "second"}, {}, {"cache_salt": "first"}, {}]
    # A hot text does not repeat, so only the table can draft it.
    batches = ({"": request({"prompt": "a secret"} | salt, temperature=1, seed=1)} for salt in salts)
    return run_engine(model, "specops", *batches, DEAD_ENDS, own_process=True, speculative_config=TABLE)


def test_a_tenant_cannot_tell_from_its_steps_what_another_one_sent(tenants):
    first, second, unsalted, first_again, unsalted_again, _ = tenants.drafted
    assert first == second == unsalted > first_again == unsalted_again


def test_the_table_method_alone_makes_a_scheduler_in_another_process_end_requests(tenants):
    assert tenants.answers["dead later"][:2] == ([A] * 3, ERROR)


@pytest.mark.parametrize(
    ("plugins", "ours", "vllms"),
    [("specops_step", None, None), ("specops,specops_step", NGRAM, NGRAM | {"method": "ngram"})],
    ids=["step alone", "ngram and step"],
)
def test_in_bf16_greedy_requests_get_what_vllm_gives_from_the_same_drafts(model, plugins, ours, vllms):
    """Other drafts would make other passes, which round otherwise."""
    # The penalty is lost if it is rounded to bf16, whose steps are 0.5 at this bias.
    tied = {"tied": request(LOOP, logit_bias={A: 100, B: 100}, frequency_penalty=0.2, logprobs=2)}
    ours, theirs = (
        run_engine(model, *each, dtype="bfloat16", speculative_config=speculation).answers
        for *each, speculation in ((plugins, GREEDY | tied, ours), ("", GREEDY | tied, vllms))
    )
    for name, answer in theirs.items():
        assert (name, ours[name].tokens, ours[name].ending) == (name, answer.tokens, answer.ending)
        chosen = (
            [place[token][0] for token, place in zip(each.tokens, each.logprobs, strict=False)]
            for each in (ours[name], answer)
        )
        assert next(chosen) == pytest.approx(next(chosen), abs=1e-3)


def test_two_pipeline_stages_give_the_text_of_one(run, model):
    """With async scheduling, so a request's next step is under way when it ends."""
    batches = GREEDY, DEAD_ENDS, DEAD_ENDS_BESIDE_A_LIST
    stages = {"pipeline_parallel_size": 2, "async_scheduling": True}
    ours = run_engine(model, "specops", *batches, speculative_config=TABLE, **stages)
    for name, answer in ours.answers.items():
        plain = ([A] * TOKENS_BEFORE_THE_END[name], ERROR) if "dead" in name else run("vllm").answers[name][:2]
        assert (name, *answer[:2]) == (name, *plain)
    assert sum(ours.accepted) > 0


def test_an_engine_with_an_option_that_the_step_lacks_keeps_vllms_sampler_and_says_so(model):
    ours, theirs = (run_engine(model, plugins, SEEDED, use_fp64_gumbel=True) for plugins in ("specops_step", ""))
    assert ours.answers == theirs.answers
    assert ours.log == ["torch-specops: vLLM's own code does the sampling, because of fp64 noise"]
