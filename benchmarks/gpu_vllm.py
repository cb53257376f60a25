"""The kernels of vLLM 0.35's runner for the iteration that `gpu_iteration.py` recorded.

It gets the same histories and logits, and as many rows for each request. It does less: its drafts are n-gram chains,
it learns nothing from the logits, and it applies no grammar.
"""

from types import SimpleNamespace
from typing import Any

import torch
from vllm.v1.worker.gpu import input_batch
from vllm.v1.worker.gpu.block_table import BlockTables
from vllm.v1.worker.gpu.sample.gumbel import apply_temperature
from vllm.v1.worker.gpu.spec_decode.ngram.speculator import NgramGPUSpeculator
from vllm.v1.worker.gpu.spec_decode.rejection_sampler_utils import rejection_sample

from torch_specops.bench import Contender


def vllm_iteration(calls: dict[str, dict[str, Any]]) -> dict[str, Contender]:
    """`calls` has each of our ops' arguments. The parts come in order, and each reads what the one before it left."""
    step, block_table = calls["decode_step_"], calls["prepare_inputs"]["block_table"]
    (batch, k), device, cu_rows = step["drafts"].shape, step["logits"].device, step["cu_rows"]
    rows, slots = int(cu_rows[-1]), torch.arange(batch, dtype=torch.int32, device=device)
    row_slots = slots.repeat_interleave(cu_rows.diff())
    depths = (torch.arange(rows, device=device) - cu_rows[row_slots]).int()
    tokens, lengths, computed = step["tokens"].clone(), step["lengths"].clone(), step["lengths"] - 1
    last, prefill = tokens.gather(1, computed[:, None].long()).long(), step["prompt_lengths"]
    ids, positions, seq_lens = slots.new_zeros(rows), last.new_zeros(rows), slots.new_zeros(batch)
    state = SimpleNamespace(num_sampled=slots.new_ones(batch))

    config = SimpleNamespace(
        speculative_config=SimpleNamespace(prompt_lookup_min=2, prompt_lookup_max=4, num_speculative_tokens=k),
        scheduler_config=SimpleNamespace(max_num_seqs=batch),
        model_config=SimpleNamespace(max_model_len=tokens.shape[1]),
    )
    history = SimpleNamespace(all_token_ids=SimpleNamespace(gpu=tokens), total_len=SimpleNamespace(gpu=lengths))
    speculator = NgramGPUSpeculator(config, device, history)
    tables = BlockTables([calls["prepare_inputs"]["block_size"]], batch, rows, [block_table.shape[1]], device)
    tables.block_tables[0].gpu[:, : block_table.shape[1]] = block_table

    def draft() -> None:
        requests = SimpleNamespace(num_reqs=batch, idx_mapping=slots)
        speculator.propose(requests, None, None, None, None, state.num_sampled, None, last, None, None, None)

    def lay_out() -> None:
        input_batch.prepare_pos_seq_lens(slots, cu_rows, computed, positions, seq_lens)
        input_batch.combine_sampled_and_draft_tokens(
            ids, slots, last, cu_rows, seq_lens, prefill, speculator.drafts, cu_rows, rows
        )
        tables.compute_slot_mappings(slots, cu_rows, positions, rows)

    def sample() -> None:
        logits = step["logits"][:rows].to(torch.float32, copy=True)
        apply_temperature(logits, row_slots, step["temperature"])
        layout = cu_rows, positions, slots, row_slots, depths
        state.sampled, counts = rejection_sample(logits, None, ids, *layout, step["temperature"], step["seeds"], k)
        state.counts = input_batch.get_num_sampled_and_rejected(counts, seq_lens, cu_rows, slots, prefill)

    def update() -> None:
        input_batch.post_update(slots, computed, last, None, state.sampled, *state.counts, cu_rows, tokens, lengths)

    saved = [(each, each.clone()) for each in (lengths, computed, last)]

    def reset() -> None:
        for each, before in saved:
            each.copy_(before)

    parts = {"n-gram drafts": draft, "inputs": lay_out, "sampling": sample, "update": update}
    for part in parts.values():
        part()
    if not (lengths > step["lengths"]).all():
        raise AssertionError("vLLM's iteration gave some request no token")
    return {name: Contender(part, reset) for name, part in parts.items()}
