"""The ops around a forward pass against vLLM's kernels, and on its cache layouts."""

import pytest
import torch
from vllm.v1 import kv_cache_interface as kv
from vllm.v1.worker.gpu import input_batch
from vllm.v1.worker.gpu.block_table import BlockTables
from vllm.v1.worker.gpu.sample.gumbel import gumbel_sample
from vllm.v1.worker.gpu.spec_decode import adaptive_verification

import torch_specops as specops
from tests.peers.draws import accepted_paths, seeded, seeds
from tests.peers.vllm_v2.builders import CPU, K

BATCH, SLOTS, BLOCK, BLOCKS, INPUTS = 4, 6, 4, 8, 64


@seeds
def test_inputs_match(seed):
    rng, tables = seeded(seed), BlockTables([BLOCK], SLOTS, INPUTS, [BLOCKS], CPU)
    block_table = tables.block_tables[0].gpu.copy_(torch.randperm(SLOTS * BLOCKS).view(SLOTS, -1))
    slots, tokens = torch.randperm(SLOTS)[:BATCH].int(), torch.randint(99, (SLOTS, 24)).int()
    lengths, all_drafts = torch.randint(2, 24, (SLOTS,)).int(), torch.randint(99, (SLOTS, K))
    computed, prompt_lengths, drafts = lengths - 1, lengths - 1, torch.full((BATCH, K), -1)
    counts, rows = [], []
    for b, slot in enumerate(slots.tolist()):
        if rng.random() < 0.5:
            prompt_lengths[slot], computed[slot] = lengths[slot], rng.randrange(lengths[slot])
            counts.append(min(int(lengths[slot] - computed[slot]), 8))
            rows.append(1)
        else:
            rows.append(rng.randint(1, K + 1))
            counts.append(rows[-1])
            drafts[b, : rows[-1] - 1] = all_drafts[slot, : rows[-1] - 1]

    starts, cu_logits = specops.cu_rows_from_counts(counts), specops.cu_rows_from_counts(rows)
    ids, positions, seq_lens = torch.zeros(INPUTS).int(), torch.zeros(INPUTS).long(), torch.zeros(SLOTS).int()
    following, last = torch.zeros(1, SLOTS).int(), tokens.gather(1, lengths[:, None].long() - 1).long()
    input_batch.prepare_prefill_inputs(ids, following, slots, starts, tokens, prompt_lengths, computed)
    input_batch.prepare_pos_seq_lens(slots, starts, computed, positions, seq_lens)
    logit_rows = input_batch.combine_sampled_and_draft_tokens(
        ids, slots, last, starts, seq_lens, prompt_lengths, all_drafts, cu_logits, sum(rows)
    )
    cache_slots = tables.compute_slot_mappings(slots, starts, positions, INPUTS)[0]

    limits = torch.full((BATCH,), 8)
    ours = specops.prepare_inputs(
        tokens, lengths, computed, drafts, block_table, BLOCK, INPUTS, slots=slots, max_inputs=limits
    )
    assert [each.tolist() for each in ours[:4]] == [each.tolist() for each in (ids, positions, cache_slots, starts)]
    # vLLM also samples an unfinished chunk's last input, and discards the token.
    sampled = (seq_lens[:BATCH] >= lengths[slots]).repeat_interleave(torch.tensor(rows))
    assert ours.logit_rows[: ours.cu_rows[-1]].tolist() == logit_rows[sampled].tolist()


@pytest.mark.parametrize("layout", kv.KVCacheLayout, ids=lambda layout: layout.name)
def test_the_commit_moves_entries_inside_the_one_buffer_of_each_layout(layout):
    spec = kv.AttentionSpec(block_size=BLOCK, num_kv_heads=2, head_size=8, dtype=torch.bfloat16)
    layer_stride, block_stride, *_ = kv.compute_layout_strides(spec, BLOCKS, 3, layout)
    raw = torch.randint(64, (3 * BLOCKS * spec.page_size_bytes,), dtype=torch.int8)
    tensor = kv.KVCacheTensor(
        size=len(raw), layers=["a", "b", "c"], layer_stride=layer_stride, block_stride=block_stride
    )
    expected, path = raw.clone(), accepted_paths(seeded(0), BATCH, K + 1)
    cache_slots = torch.randperm(BLOCKS * BLOCK)[: path.numel()].view_as(path)
    targets, sources = cache_slots[path >= 0], cache_slots.gather(1, path.clamp(min=0))[path >= 0]
    for cache in kv.create_kv_cache_views(expected, spec, BLOCKS, layout, tensor):
        cache[targets // BLOCK, :, targets % BLOCK] = cache[sources // BLOCK, :, sources % BLOCK]
    assert not raw.equal(expected)

    views = [cache.transpose(1, 2) for cache in kv.create_kv_cache_views(raw, spec, BLOCKS, layout, tensor)]
    offsets = torch.arange(BATCH + 1) * (K + 1)
    specops.commit_inputs_(views, torch.zeros(BATCH).long(), cache_slots.flatten(), offsets, offsets, path)
    assert raw.equal(expected)


@seeds
def test_a_budget_is_shared_alike(seed):
    rng = seeded(seed)
    confidence, counts = torch.randint(5, (9, K)) / 4, torch.randint(1, K + 1, (9,)).int()
    budget, drafts = rng.randrange(counts.sum()), torch.where(torch.arange(K) < counts[:, None], 7, -1)
    chain = torch.arange(-1, K - 1).repeat(9, 1)
    ours = specops.select_drafts(drafts, chain, confidence.cumprod(1), K, budget=torch.tensor([budget]))
    adaptive_verification.assign_draft_token_budget(
        confidence, torch.arange(9), counts, budget, torch.zeros(9 * K).int()
    )
    assert (ours.drafts >= 0).sum(1).tolist() == counts.tolist()


@seeds
def test_greedy_drafts_of_a_compact_head_match(seed):
    seeded(seed)
    ids, compact = torch.randperm(3000)[:200].sort().values, torch.randint(9, (BATCH, 200)).float()
    spread, zeros = torch.full((BATCH, 3000), -torch.inf).index_copy(1, ids, compact), torch.zeros(BATCH).long()
    theirs = gumbel_sample(spread, torch.arange(BATCH), zeros.float(), zeros, zeros, True, True)
    request = torch.arange(BATCH + 1), zeros, zeros.float(), zeros, zeros
    assert (
        specops.sample_drafts(compact, *request, vocab_ids=ids, target_vocab=3000).children[:, 0].tolist()
        == theirs.tolist()
    )
