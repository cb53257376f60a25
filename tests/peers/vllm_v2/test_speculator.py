"""Our speculator, found through the entry point and built by vLLM, against vLLM's Triton n-gram speculator."""

import inspect
import pickle

import pytest
import torch
from vllm.lora.request import LoRARequest
from vllm.sampling_params import SamplingParams
from vllm.v1.core.sched.output import NewRequestData
from vllm.v1.request import Request as SchedulersRequest
from vllm.v1.worker.gpu.model_states.interface import ModelState
from vllm.v1.worker.gpu.spec_decode import init_speculator
from vllm.v1.worker.gpu.spec_decode.ngram.speculator import NgramGPUSpeculator
from vllm.v1.worker.gpu.spec_decode.speculator import BaseSpeculator

import torch_specops as specops
from tests.peers.draws import history, seeded
from tests.peers.vllm_config import engine_config
from tests.peers.vllm_v2.builders import CPU, VOCAB, K, Request, Runner
from torch_specops.integrations.vllm import NgramProposer
from torch_specops.integrations.vllm.speculator import NgramSpeculator
from torch_specops.integrations.vllm.step import StepSampler
from torch_specops.ops import OP_NAMES

# Several of the blocks that vLLM's kernel scans.
MAX_LEN = 300
TABLE = {"method": "specops_table", "num_speculative_tokens": K}
# From 0.35 on.
TELLS_A_DRAFTER = "new_req_data" in inspect.signature(BaseSpeculator.add_request).parameters


def speculator(runner, method, **settings):
    config = engine_config(MAX_LEN, speculative_config={"method": method, "num_speculative_tokens": K, **settings})
    built = init_speculator(config, CPU, runner.states)
    built.init_cudagraph_manager(config.compilation_config.cudagraph_mode)
    built.capture()
    return built


def admit(runner, histories, rng):
    return runner.admit([Request(tokens, [], [], SamplingParams()) for tokens in histories], rng)


def propose(built, runner, batch, num_sampled, **changes):
    """Calls with every argument of vLLM's interface: by name, as its dummy run does, and by position."""
    parameters = list(inspect.signature(BaseSpeculator.propose).parameters.values())[1:]
    given = {"input_batch": batch, "num_sampled": num_sampled, "last_sampled": runner.states.last_sampled_tokens}
    settings = runner.sampler.sampling_states
    given |= {"temperature": settings.temperature.gpu, "seeds": settings.seeds.gpu}
    required = {each.name: given.get(each.name) for each in parameters if each.default is each.empty}
    optional = {each.name: each.default for each in parameters if each.name not in required} | changes
    drafts = built.propose(*required.values(), **optional).clone()
    assert torch.equal(drafts, built.propose(**required, **optional))
    return drafts


@pytest.mark.parametrize(
    "settings", [{}, {"prompt_lookup_max": 2}, {"prompt_lookup_min": 1, "prompt_lookup_max": 4}], ids=str
)
def test_it_gives_the_drafts_of_vllms_own(settings):
    rng, runner = seeded(0), Runner(16, MAX_LEN)
    ours, theirs = speculator(runner, "specops_ngram", **settings), speculator(runner, "ngram", **settings)
    assert (type(ours), type(theirs)) == (NgramSpeculator, NgramGPUSpeculator)
    for size in (16, 11, 1):
        batch = admit(runner, [history(rng, MAX_LEN) for _ in range(size)], rng)
        num_sampled = torch.tensor(rng.choices([0, 1, 1, 3], k=size), dtype=torch.int32)
        drafts = propose(ours, runner, batch, num_sampled)
        torch.testing.assert_close(drafts, propose(theirs, runner, batch, num_sampled), rtol=0, atol=0)


def test_difference_the_op_takes_the_earliest_match_by_default_and_pads_with_minus_one():
    runner, one = Runner(2, MAX_LEN), torch.ones(1, dtype=torch.int32)
    batch = admit(runner, [[1, 5, 1, 6, 1]], seeded(0))
    theirs = speculator(runner, "ngram", prompt_lookup_max=1)
    assert propose(theirs, runner, batch, one).tolist() == [[6, 1, 1, 1]]
    search = runner.states.all_token_ids.gpu, runner.states.total_len.gpu, 1, 1, K
    assert specops.ngram_propose(*search, slots=batch.idx_mapping).drafts.tolist() == [[5, 1, 6, 1]]
    assert specops.ngram_propose(*search, slots=batch.idx_mapping, latest=True).drafts.tolist() == [[6, 1, -1, -1]]


@pytest.mark.parametrize(("options", "drafts"), [({"periodic": True}, [6, 1, 6, 1]), ({"latest": False}, [5, 1, 6, 1])])
def test_speculator_options_reach_the_op(options, drafts):
    runner = Runner(2, MAX_LEN)
    ours = speculator(runner, "specops_ngram", prompt_lookup_max=1, speculator_options=options)
    batch = admit(runner, [[1, 5, 1, 6, 1]], seeded(0))
    assert propose(ours, runner, batch, torch.ones(1, dtype=torch.int32)).tolist() == [drafts]


def test_a_dummy_run_gives_real_tokens_without_reading_the_step():
    runner = Runner(4, MAX_LEN)
    batch = admit(runner, [[1], [2], [3]], seeded(0))
    drafts = propose(speculator(runner, "specops_ngram"), runner, batch, None, dummy_run=True)
    assert drafts.dtype == torch.int64 and drafts.tolist() == [[0] * K] * 3


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"speculator_options": {"lates": True}}, "has no option 'lates'"), ({"prompt_lookup_max": 5000}, "min_n")],
)
def test_a_wrong_setting_is_refused_with_the_configuration(settings, message):
    with pytest.raises(ValueError, match=message):
        engine_config(speculative_config={"method": "specops_ngram", "num_speculative_tokens": K, **settings})


def test_the_older_proposer_is_refused_and_points_to_this_method():
    with pytest.raises(ValueError, match="custom_class"):
        engine_config(speculative_config={"method": "custom_class", "model": "a.B", "num_speculative_tokens": K})
    with pytest.raises(RuntimeError, match=r"needs vllm 0.32 to 0.33, but 0.3[45].0 is installed.*specops_ngram"):
        NgramProposer(engine_config())


def test_the_table_drafter_learns_from_rejected_rows_but_not_from_a_chunk_of_a_prompt(monkeypatch):
    monkeypatch.setattr(ModelState, "custom_sampler", ModelState.custom_sampler)
    runner, one = Runner(3, MAX_LEN), torch.ones(3, dtype=torch.int32)
    ours, unseen = speculator(runner, "specops_table"), [[9, 5], [9, 6], [9, 3]]
    batch = runner.admit(
        [Request([1], [2], [5, 6], SamplingParams()), Request([4, 3], [], [], SamplingParams())], seeded(0)
    )
    batch.seq_lens[1] = 1
    logits = 30 * torch.eye(VOCAB)[[20, 21, 22, 23]]
    StepSampler(runner.sampler, engine_config(speculative_config=TABLE).speculative_config, CPU)(logits, batch)
    batch = admit(runner, unseen, seeded(0))
    learnt = propose(ours, runner, batch, one)[:, 0].tolist()
    assert learnt[:2] == [21, 22] and learnt[2] != 23
    ours.reset_state()
    assert propose(ours, runner, batch, one)[:, 0].tolist() == [5, 6, 3]


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"prompt_lookup_max": 3}, "no prompt_lookup"), ({"num_speculative_tokens": 257}, "most 256")],
)
def test_the_table_drafter_refuses_a_wrong_setting_with_the_configuration(settings, message):
    with pytest.raises(ValueError, match=message):
        engine_config(speculative_config=TABLE | settings)


@pytest.mark.parametrize("method", ["specops_ngram", "specops_table"])
def test_a_drafter_warms_up_the_ops_that_it_calls(method, monkeypatch):
    warmed = set()
    monkeypatch.setattr(ModelState, "custom_sampler", ModelState.custom_sampler)
    monkeypatch.setattr("torch_specops.integrations.vllm.speculator.warmup", lambda *_, ops: warmed.update(ops))
    runner = Runner(2, MAX_LEN)
    ours, batch = speculator(runner, method), admit(runner, [[1, 2]], seeded(0))
    with torch.profiler.profile() as profiler:
        propose(ours, runner, batch, torch.ones(1, dtype=torch.int32))
        if method == "specops_table":
            ours.learn(torch.eye(VOCAB)[:1], batch, batch.input_ids)
    assert {name for name in OP_NAMES for event in profiler.events() if event.name == f"specops::{name}"} == warmed


def finds_what_the_first_taught(first, second, **settings):
    """Each request goes from vLLM's scheduler to the speculator as in an engine."""
    runner, one = Runner(1, MAX_LEN), torch.ones(1, dtype=torch.int32)
    ours = init_speculator(engine_config(MAX_LEN, speculative_config=TABLE, **settings), CPU, runner.states)
    for fields in (first, second):
        batch = admit(runner, [[4, 3]], seeded(0))
        given = {"sampling_params": SamplingParams(), "pooling_params": None} | fields
        data = NewRequestData.from_request(SchedulersRequest("id", [4, 3], **given), ([],), [4, 3])
        ours.add_request(0, *[pickle.loads(pickle.dumps(data))] * TELLS_A_DRAFTER)
        found = propose(ours, runner, batch, one)[0, 0] == 20
        ours.learn(30 * torch.eye(VOCAB)[[20]], batch, batch.input_ids)
        assert propose(ours, runner, batch, one)[0, 0] == 20
    return found


def test_requests_share_the_table_only_where_they_would_share_a_prefix(monkeypatch):
    monkeypatch.setattr(ModelState, "custom_sampler", ModelState.custom_sampler)
    salted, lora, moved = {"cache_salt": "a"}, *({"lora_request": LoRARequest("a", 1, path)} for path in "xy")
    embedded = {"prompt_embeds": torch.zeros(2, 4)}
    skipping = {"sampling_params": SamplingParams(skip_reading_prefix_cache=True)}
    for fields in ({}, salted, lora):
        assert finds_what_the_first_taught(fields, fields) == TELLS_A_DRAFTER
    for pair in (
        (salted, {}),
        (salted, {"cache_salt": "b"}),
        ({}, lora),
        (lora, moved),
        [embedded] * 2,
        ({}, skipping),
    ):
        assert not finds_what_the_first_taught(*pair)
    assert not finds_what_the_first_taught({}, {}, enable_prefix_caching=False)
    monkeypatch.setenv("SPECOPS_SHARE_DRAFT_TABLE", "1")
    assert finds_what_the_first_taught({}, {}, enable_prefix_caching=False)
    assert finds_what_the_first_taught(salted, {}) != TELLS_A_DRAFTER
