"""One step of vLLM's second model runner: its real state tables, sampler and batch, without a model."""

import dataclasses
import random
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import torch
from vllm.sampling_params import SamplingParams
from vllm.v1.worker.cpu.buffer_utils import UvaBuffer
from vllm.v1.worker.gpu import buffer_utils
from vllm.v1.worker.gpu.input_batch import InputBatch, InputBuffers
from vllm.v1.worker.gpu.sample.logits_processor.interface import LogitsContext
from vllm.v1.worker.gpu.sample.sampler import Sampler
from vllm.v1.worker.gpu.states import RequestState

from torch_specops import cu_rows_from_counts

# There is no pinned memory here, so use the buffer that vLLM's CPU worker swaps in.
buffer_utils.UvaBuffer = UvaBuffer

CPU = torch.device("cpu")
K, MAX_LEN, VOCAB = 4, 64, 100


class Request(NamedTuple):
    prompt: list[int]
    output: list[int]
    drafts: list[int]
    params: SamplingParams


class Runner:
    """The tables that outlive a step, each indexed by slot."""

    def __init__(self, slots: int, max_len: int = MAX_LEN) -> None:
        self.states = RequestState(slots, max_len, slots * (K + 1), K, VOCAB, CPU)
        self.sampler = Sampler(SimpleNamespace(reasoning_config=None), slots, VOCAB, CPU, self.states)
        self.bias, self.penalties, self.bad_words = self.sampler.logits_processors

    def admit(self, requests: list[Request], rng: random.Random) -> InputBatch:
        """Replace the running requests, leaving their stale entries behind, and lay out a step for the new ones."""
        for name in list(self.states.req_id_to_index):
            self.states.remove_request(name)
        rng.shuffle(self.states.free_indices)
        for index, request in enumerate(requests):
            tokens = request.prompt + request.output
            self.states.add_request(str(index), len(request.prompt), tokens, len(tokens) - 1, 1)
            slot = self.states.req_id_to_index[str(index)]
            self.states.last_sampled_tokens[slot] = tokens[-1]
            self.sampler.add_request(slot, request.params)
        self.states.apply_staged_writes()
        self.sampler.apply_staged_writes()
        # Admission counted the outputs as prefill, like a resumed request's; these are to be past their prefill.
        self.states.prefill_len.np[:] = self.states.prompt_len.np
        self.states.prefill_len.copy_to_uva()
        return self._batch(requests)

    def _batch(self, requests: list[Request]) -> InputBatch:
        slots = torch.tensor(list(self.states.req_id_to_index.values()))
        counts = torch.tensor([len(request.drafts) + 1 for request in requests], dtype=torch.int32)
        cu_rows, rows = cu_rows_from_counts(counts), int(counts.sum())
        row_slots = slots.repeat_interleave(counts)
        local = torch.cat([torch.arange(count, dtype=torch.int32) for count in counts.tolist()])
        inputs = [token for request in requests for token in [(request.prompt + request.output)[-1], *request.drafts]]
        seq_lens = self.states.total_len.gpu[slots] + counts - 1
        return dataclasses.replace(
            InputBatch.make_dummy(len(requests), rows, InputBuffers(len(requests), rows, CPU)),
            req_ids=list(self.states.req_id_to_index),
            idx_mapping=slots,
            idx_mapping_np=slots.numpy(),
            expanded_idx_mapping=row_slots,
            expanded_local_pos=local,
            seq_lens=seq_lens,
            seq_lens_cpu_upper_bound=seq_lens,
            input_ids=torch.tensor(inputs, dtype=torch.int32),
            positions=(self.states.total_len.gpu[row_slots] - 1 + local).long(),
            logits_indices=torch.arange(rows),
            cu_num_logits=cu_rows,
            cu_num_logits_np=np.array(cu_rows.tolist(), dtype=np.int32),
        )


def context(batch: InputBatch) -> LogitsContext:
    return LogitsContext(
        expanded_idx_mapping=batch.expanded_idx_mapping,
        idx_mapping=batch.idx_mapping,
        idx_mapping_np=batch.idx_mapping_np,
        expanded_local_pos=batch.expanded_local_pos,
        input_ids=batch.input_ids,
        pos=batch.positions,
        seq_lens_upper_bound_np=batch.seq_lens.numpy(),
    )


def random_request(rng: random.Random, params: SamplingParams) -> Request:
    """Tokens come from the first four ids, so that words and repeats occur across prompt, output and drafts."""
    sizes = rng.randint(1, 8), rng.randint(1, 6), rng.randint(0, K)
    return Request(*(rng.choices(range(4), k=size) for size in sizes), params)


def reused_runner(rng: random.Random, draw_params) -> tuple[Runner, InputBatch, torch.Tensor]:
    """A step of six requests in eight slots that other requests have used, and its logits."""
    runner = Runner(8)
    for size in (8, 6):
        batch = runner.admit([random_request(rng, draw_params(rng)) for _ in range(size)], rng)
    return runner, batch, 3 * torch.randn(len(batch.input_ids), VOCAB)


def favour_the_drafts(logits: torch.Tensor, batch: InputBatch, logit: float = 20.0) -> None:
    """Make most drafts their row's best token, so that walks of every length occur."""
    rows = (torch.rand(len(logits) - 1) < 0.75).nonzero()[:, 0]
    logits[rows, batch.input_ids[rows + 1]] = logit
