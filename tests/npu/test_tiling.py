"""Sizes at which the Ascend kernels change how they cut their work, beyond those that the shared suite draws."""

import mmap

import pytest
import torch

from tests.ops.calls import as_tensors
from tests.ops.catalogue import VALID
from torch_specops import reference, testing

INF = float("inf")


def assert_equals_reference(op, device, **args):
    testing.replay(op, getattr(torch.ops.specops, op), "equals_reference", as_tensors(args, "cpu"), device=device)


def test_the_widest_beam_ranks_rows_of_several_tiles(device):
    width, vocab = 128, 2 * 4096 + 5
    # Few distinct values, so that ties cross tiles and beams.
    logprobs = -torch.randint(0, 3000, (width, vocab)).float()
    beam_scores = -torch.randint(0, 2, (1, width)).float()
    beam_scores[0, 5:120] = -INF
    stops = logprobs[0].topk(9).indices[None]
    rules = {"num_generated": [0], "min_tokens": [0], "max_tokens": [9], "stop_ids": stops}
    assert_equals_reference("beam_candidates", device, logprobs=logprobs, beam_scores=beam_scores, **rules)


def test_the_largest_vocabulary_keeps_its_ids_exact(device):
    vocab, ops = 2**24, torch.ops.specops
    allowed = [vocab - 1, vocab - 2, 2**23 + 1]
    logits = torch.zeros(1, vocab, device=device)
    logits[0, allowed] = torch.tensor([40.0, 1.0, 1.0], device=device)
    cu_rows, one, ids = (torch.tensor(values, device=device) for values in ([0, 1], [1], [[*allowed, vocab]]))
    ops.apply_allowed_tokens_(logits, cu_rows, ids)
    assert ops.token_logprobs(logits, cu_rows, ids[:, :1], 4)[2].tolist() == [[[vocab - 1, 2**23 + 1, vocab - 2, -1]]]
    assert ops.verify_drafts(logits, cu_rows, ids[:, :0], one.float(), one, one)[0].tolist() == [[vocab - 1]]


@pytest.mark.parametrize("with_q", [False, True])
def test_draws_race_across_a_real_vocabulary(with_q, device):
    batch, vocab = 6, 151936
    args = {"logits": torch.randn(2 * batch, vocab), "cu_rows": torch.arange(batch + 1) * 2, "drafts": [[7]] * batch}
    args |= {"temperature": [1.0] * batch, "seeds": torch.arange(batch) - 2**40, "seq_lens": [5] * batch}
    if with_q:
        args["draft_logits"] = torch.randn(batch, 1, vocab).index_fill(2, torch.tensor(7), 9.0).bfloat16()
    assert_equals_reference("verify_drafts", device, **args)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize("latest", [False, True])
def test_a_match_may_straddle_tiles(dtype, latest, device):
    starts = [0, 2030, 2048, 4080, 4097, 4960]
    tokens = torch.arange(9000, dtype=dtype).repeat(len(starts), 1)
    for history, start in zip(tokens, starts, strict=True):
        history[start : start + 30] = history[start + 2048 : start + 2078] = history[-30:]
    lengths = [9000] * len(starts)
    assert_equals_reference(
        "ngram_propose", device, tokens=tokens, lengths=lengths, min_n=30, max_n=40, k=3, latest=latest
    )


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_long_id_lists_and_large_entries_are_filtered(dtype, device):
    have_ids = torch.randperm(1500).to(dtype)
    keep_ids = [*have_ids[[0, 255, 256, 511, 512, 1499]].tolist(), 2**32 + 5, 1500]
    fields = [torch.randint(-99, 99, (1500, 16384 + 3), dtype=torch.int8), torch.randn(1500)]
    assert_equals_reference(
        "spec_info_filter", device, fields=fields, have_ids=have_ids, keep_ids=torch.tensor(keep_ids)
    )


def test_more_fields_than_a_launch_takes_are_filtered(device):
    dtypes = (torch.int64, torch.bool, torch.bfloat16, torch.int16, torch.uint8)
    fields = [torch.randint(0, 99, (4, index % 7)).to(dtypes[index % 5]) for index in range(40)]
    assert_equals_reference("spec_info_filter", device, fields=fields, have_ids=[5, 6, 7, 8], keep_ids=[8, 1, 5])


def test_logprobs_span_groups_of_several_tiles(device):
    vocab = 2**20 + 3 * 4096 + 5
    logits = torch.randint(-200, 200, (1, vocab)) / 16
    # A masked tile begins one group, ends another and fills a third.
    logits[0, :4096] = logits[0, 3 * 4096 : 6 * 4096] = -INF
    logits[0, [4096, 8191, vocab - 1]] = 13.0
    assert_equals_reference("token_logprobs", device, logits=logits, cu_rows=[0, 1], token_ids=[[9000]], top_n=6)


@pytest.mark.parametrize("op", ["apply_penalties_", "decode_step_"])
def test_a_trees_paths_cross_tiles(op, device):
    vocab, nodes, generator = 3 * 4096 + 7, 30, torch.Generator().manual_seed(0)
    likely = torch.tensor([0, 2047, 2048, 4096, vocab - 1])
    logits = torch.randn(2 * (nodes + 1), vocab, generator=generator)
    logits[:, likely] += 12
    args = {"logits": logits, "cu_rows": [0, nodes + 1, 2 * nodes + 2], "lengths": [4, 4], "prompt_lengths": [2, 2]}
    args["tokens"] = likely[torch.randint(5, (2, 40), generator=generator)]
    args["drafts"] = likely[torch.randint(5, (2, nodes), generator=generator)]
    args["parents"] = (torch.rand(2, nodes, generator=generator) * torch.arange(1, nodes + 1)).long() - 1
    args |= {"repetition": [1.1, 1.0], "frequency": [0.5, 0.25], "presence": [0.0, 0.5]}
    if op == "decode_step_":
        args |= {"temperature": [1.0, 0.0], "seeds": [1, 2], "top_k": [4, 0], "top_n": 3}
        args |= {"min_tokens": [4, 0], "max_tokens": [30, 30], "stop_ids": [[4096], [-1]]}
    # Often enough to meet each number of cores on the host, which changes how rows and tiles are shared.
    for _ in range(5):
        assert_equals_reference(op, device, **args)


@pytest.mark.parametrize("op", [op for op, args in VALID.items() if {"logits", "logprobs"} & args.keys()])
def test_rows_may_lie_past_2_to_the_31_elements(op, device):
    args = as_tensors(VALID[op], "cpu")
    name = "logits" if "logits" in args else "logprobs"
    args[name] = args[name].half()
    stride = 2**30 + 8
    size = len(args[name]) * stride
    if device.type == "cpu":
        # Untouched pages cost nothing.
        memory = torch.frombuffer(mmap.mmap(-1, 2 * size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS), dtype=torch.half)
    else:
        memory = torch.empty(size, dtype=torch.half, device=device)
    spread = memory.as_strided(args[name].shape, (stride, 1)).copy_(args[name])
    got = getattr(torch.ops.specops, op)(**as_tensors(VALID[op], device) | {name: spread})
    expected = getattr(reference, op)(**args)
    torch.testing.assert_close((got or (), spread), (expected or (), args[name]), check_device=False)
