"""The stand-in for vLLM's `rejection_sample`, against `verify_drafts` on a batch-ordered copy of the same step."""

import inspect
from types import SimpleNamespace

import pytest
import torch

import torch_specops as specops
from tests.integrations.recorder import Recorder
from torch_specops.integrations.vllm import rejection_sample

K, VOCAB, SLOTS = 3, 6, 40


def vllm_step(draft_vocab=None):
    """vLLM's arguments in its dtypes. A small vocabulary makes accepted drafts common."""
    torch.manual_seed(0)
    slots, counts = torch.randperm(SLOTS)[:32], torch.randint(1, K + 2, (32,))
    local = torch.cat([torch.arange(count, dtype=torch.int32) for count in counts.tolist()])
    cache = draft_vocab and SimpleNamespace(values=torch.randn(SLOTS, K, draft_vocab), row_mapping=None)
    return {
        "target_logits": torch.randn(len(local), VOCAB),
        "draft_logits_cache": cache,
        "draft_sampled": torch.randint(-1, VOCAB - 1, (len(local),), dtype=torch.int32),
        "cu_num_logits": specops.cu_rows_from_counts(counts),
        "pos": torch.randint(1000, (32,)).repeat_interleave(counts) + local,
        "idx_mapping": slots,
        "expanded_idx_mapping": slots.repeat_interleave(counts),
        "expanded_local_pos": local,
        # Powers of two, so that scaling the logits and undoing it are exact.
        "temperature": torch.tensor([0.0, 0.5, 1.0, 2.0]).repeat(SLOTS // 4),
        "seed": torch.randint(-(2**62), 2**62, (SLOTS,)),
        "num_speculative_steps": K,
    }


def plain_verification(step, block):
    slots, local, cache = step["idx_mapping"], step["expanded_local_pos"], step["draft_logits_cache"]
    drafts = torch.full((len(slots), K + 1), -1, dtype=torch.int32)
    drafts[torch.arange(K + 1) < step["cu_num_logits"].diff()[:, None]] = step["draft_sampled"]
    heat = step["temperature"].where(step["temperature"] > 0, 1.0)
    logits, draft_probs = step["target_logits"] * heat[step["expanded_idx_mapping"], None], None
    if cache:
        draft_probs = (cache.values[slots, :, :VOCAB] / heat[slots, None, None]).softmax(-1)
        logits = logits[:, : draft_probs.shape[-1]]
    per_request = step["temperature"][slots], step["seed"][slots], step["pos"][local == 0]
    method = {"draft_probs": draft_probs, "block": block and bool(cache)}
    return specops.verify_drafts(logits, step["cu_num_logits"], drafts[:, 1:], *per_request, **method)


@pytest.mark.parametrize("block", [False, True])
@pytest.mark.parametrize("draft_vocab", [None, VOCAB - 1, VOCAB, VOCAB + 2])
def test_it_emits_what_the_plain_op_does(draft_vocab, block):
    step = vllm_step(draft_vocab)
    sampled, num_sampled = rejection_sample(**step, use_block_verification=block)
    expected = plain_verification(step, block)
    assert torch.equal(expected.new_tokens, plain_verification(step, not block).new_tokens) == (draft_vocab is None)
    assert (sampled.dtype, num_sampled.dtype) == (torch.int64, torch.int32)
    assert torch.equal(num_sampled, expected.num_new) and num_sampled.max() > 1
    emitted = expected.new_tokens >= 0
    assert sampled[emitted].tolist() == expected.new_tokens[emitted].tolist()


@pytest.mark.parametrize("draft_vocab", [None, VOCAB + 2])
def test_one_op_reads_the_logits(draft_vocab):
    step = vllm_step(draft_vocab)
    with Recorder(step["target_logits"]) as recorder:
        rejection_sample(**step)
    assert recorder.readers == ["specops::verify_drafts"]


def test_outside_an_engine_it_says_once_that_it_cannot_end_a_request(caplog):
    step = vllm_step()
    expected = rejection_sample(**step)
    step["target_logits"][0] = torch.nan
    sampled, num_sampled = rejection_sample(**step)
    assert (sampled[0, 0], num_sampled[0]) == (0, 1)
    assert torch.equal(sampled[1:], expected[0][1:]) and torch.equal(num_sampled[1:], expected[1][1:])
    (logged,) = caplog.messages
    assert "without install_rejection_sampler()" in logged


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        ("synthetic_conditional_rates", torch.ones(K), "synthetic"),
        ("use_fp64", True, "fp64"),
        ("contexts", torch.zeros(1, 1), "watermarking"),
        ("watermarking", torch.ones(1), "watermarking"),
        ("watermarking_skip_mask", torch.ones(1), "watermarking"),
        ("watermark_key", 0, "watermarking"),
        ("fly_window_size", 2, "FLy"),
        ("draft_logits_cache", SimpleNamespace(values=None, row_mapping=torch.zeros(SLOTS)), "sharded"),
    ],
)
def test_an_option_that_it_lacks_goes_to_vllm_and_is_logged_once(option, value, message, pretend_installed, caplog):
    pretend_installed("vllm.v1.worker.gpu.spec_decode.rejection_sampler_utils", rejection_sample=lambda *given: given)
    call = inspect.signature(rejection_sample).bind(**vllm_step() | {option: value})
    call.apply_defaults()
    for _ in range(2):
        assert list(map(id, rejection_sample(**call.arguments))) == list(map(id, call.args))
    (logged,) = caplog.messages
    assert "vLLM's own code" in logged and message in logged
