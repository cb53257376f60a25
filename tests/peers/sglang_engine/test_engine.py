"""Whole engines that speculate, against transformers' model decoding one token at a time."""

import functools
import re

import pytest
import torch
from transformers import LlamaForCausalLM

import torch_specops as specops
from tests.peers.sglang_engine.engine import SEED, run_engine
from tests.peers.tiny_model import TOKENS, save_tiny_model, token_of

# isort: split
from sglang.srt.layers.sampler import top_k_top_p_min_p_filter_sorted_probs_torch as sglangs_filters

LOOP, STORY = "abc-abc-abc-ab", "the-ferry-leaves-at-six-and-the-ferry-returns-at-nine;-the-ferry"


def request(prompt, count, **params):
    return list(map(token_of, prompt)), {"max_new_tokens": count, "ignore_eos": True} | params


REQUESTS = {
    "greedy": request(LOOP, 40, temperature=0),
    "cool": request(LOOP, 31, temperature=0.3),
    "hot": request(STORY, 12, temperature=2.0),
    "one token": request("x", 1, temperature=0),
    "top-k and top-p": request(STORY, 25, temperature=1.0, top_k=4, top_p=0.6),
    "greedy in a used slot": request(STORY, 30, temperature=0),
}
# The penalty keeps the text from repeating, so only the table can draft it.
SECRET = request("a-secret", 24, temperature=0, frequency_penalty=2.0)
PATTERN = "(ab|ac|b[a-d]){12}"
IN_TURN = {
    # Once the grammar allows only the stop id, `min_new_tokens` bans that too.
    "dead end": (*request("x", 20, temperature=1.0, regex="abc", min_new_tokens=9), None),
    "grammar": (*request("abacbaabacbdab", 40, temperature=1.0, regex=PATTERN, ignore_eos=False), None),
    "first tenant": (*SECRET, "first"),
    "second tenant": (*SECRET, "second"),
    "first tenant again": (*SECRET, "first"),
}
ENGINES = {
    "sglang": ("", {"speculative_algorithm": "NGRAM"}),
    "ngram and verifier": ("specops_verify", {"speculative_algorithm": "NGRAM"}),
    "table": ("", {"speculative_algorithm": "SPECOPS_TREE"}),
    "table as chains": ("", {"speculative_algorithm": "SPECOPS_TREE", "speculative_ngram_max_bfs_breadth": 1}),
}
OURS = list(ENGINES)[1:]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def run(folder):
    @functools.cache
    def run(name):
        plugins, settings = ENGINES[name]
        return run_engine(folder, plugins, REQUESTS, IN_TURN if name in OURS else (), **settings)

    return run


@pytest.fixture(scope="module")
def logits_of(folder):
    """The rows that predict an answer's tokens after the first, which SGLang draws before anything is drafted."""
    model = LlamaForCausalLM.from_pretrained(folder).requires_grad_(False)
    return lambda prompt, output: model(torch.tensor([prompt + output])).logits[0, len(prompt) : -1]


def plain_tokens(logits, length, temperature, top_k=2**30, top_p=1.0, **unused):
    """Each row by itself: SGLang's own filters, then our sampling with the noise of the row's position."""
    rows = len(logits)
    probs, order = (logits / (temperature or 1)).softmax(1).sort(descending=True)
    sglangs_filters(probs, *(torch.full((rows,), value) for value in (top_k, top_p, 0)), False)
    kept = logits.masked_fill(probs.scatter(1, order, probs) == 0, -torch.inf)
    settings = torch.full((rows,), float(temperature)), torch.full((rows,), SEED), length + torch.arange(rows)
    new = specops.verify_drafts(kept, torch.arange(rows + 1), order[:, :0], *settings)
    return new.new_tokens[:, 0].tolist()


@pytest.mark.parametrize("engine", OURS)
@pytest.mark.parametrize("name", REQUESTS)
def test_a_request_gets_the_text_of_plain_decoding(run, logits_of, engine, name):
    (prompt, params), output = REQUESTS[name], run(engine).answers[name]["output_ids"]
    assert len(output) == params["max_new_tokens"]
    assert output[1:] == plain_tokens(logits_of(prompt, output), len(prompt) + 1, **params)


@pytest.mark.parametrize("engine", OURS)
def test_a_request_that_cannot_be_sampled_is_aborted_and_gets_no_further_token(run, engine):
    answer, cause = run(engine).answers["dead end"], "because every token is banned"
    ending, name = answer["meta_info"]["finish_reason"], answer["meta_info"]["id"]
    assert answer["output_ids"] == list(map(token_of, "abc"))
    assert (ending["type"], ending["status_code"]) == ("abort", 500) and ending["message"].endswith(cause)
    assert run(engine).log == [f"torch-specops: request {name} ends with an error, {cause}"]


@pytest.mark.parametrize("engine", OURS)
def test_every_node_is_sampled_under_its_own_mask(run, engine):
    answer = run(engine).answers["grammar"]
    assert re.fullmatch(f"{PATTERN}</s>", "".join(TOKENS[token] for token in answer["output_ids"]))
    assert answer["meta_info"]["spec_verify_ct"] < len(answer["output_ids"]) - 1


@pytest.mark.parametrize("engine", ["table", "table as chains"])
def test_a_tenant_cannot_tell_from_its_steps_what_another_one_sent(run, engine):
    names = "first tenant", "second tenant", "first tenant again"
    first, second, again = (run(engine).answers[name]["meta_info"]["spec_verify_ct"] for name in names)
    assert first == second > 1.5 * again


def test_in_bf16_without_a_prefix_cache(folder, logits_of):
    """Passes of other shapes round otherwise, so the tokens are held to the engine's own logprobs."""
    settings = ENGINES["table"][1] | {"dtype": "bfloat16", "disable_radix_cache": True}
    answers = run_engine(folder, "", REQUESTS, IN_TURN, **settings).answers
    for name, (prompt, params) in REQUESTS.items():
        output, info = answers[name]["output_ids"], answers[name]["meta_info"]
        temperature = params["temperature"] or 1
        expected = (logits_of(prompt, output) / temperature).log_softmax(1)[range(len(output) - 1), output[1:]]
        logprobs = [logprob for logprob, *_ in info["output_token_logprobs"]]
        assert logprobs[1:] == pytest.approx(expected.tolist(), abs=0.2 / temperature)
        most = 1 if params["temperature"] == 0 else params.get("top_k")
        if most:
            assert all(own >= top[most - 1][0] for own, top in zip(logprobs, info["output_top_logprobs"], strict=True))
    steps = [answers[name]["meta_info"]["spec_verify_ct"] for name in ("first tenant", "first tenant again")]
    assert steps[0] == steps[1]


@pytest.mark.parametrize("engine", OURS)
def test_the_filters_do_not_reach_the_logprobs(run, logits_of, engine):
    prompt, answer = REQUESTS["top-k and top-p"][0], run(engine).answers["top-k and top-p"]
    output = answer["output_ids"]
    expected = logits_of(prompt, output).log_softmax(1)[range(len(output) - 1), output[1:]]
    logprobs = [logprob for logprob, *_ in answer["meta_info"]["output_token_logprobs"]]
    assert logprobs[1:] == pytest.approx(expected.tolist(), abs=1e-3)


@pytest.mark.parametrize("engine", OURS)
@pytest.mark.parametrize("name", ["greedy", "cool", "greedy in a used slot"])
def test_drafts_are_accepted(run, engine, name):
    answer = run(engine).answers[name]
    assert answer["meta_info"]["spec_verify_ct"] < 0.8 * len(answer["output_ids"])


def test_fault_on_a_cpu_sglang_decodes_greedily_whatever_the_temperature(run, logits_of):
    def is_greedy(engine):
        output = run(engine).answers["hot"]["output_ids"]
        return output[1:] == logits_of(REQUESTS["hot"][0], output).argmax(1).tolist()

    assert is_greedy("sglang") and not is_greedy("ngram and verifier")
