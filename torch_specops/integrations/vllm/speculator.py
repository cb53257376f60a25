"""The speculators for vLLM 0.34 and newer, whose workers import this module when a user names one of our methods."""

from abc import abstractmethod
from typing import Any

import torch
from torch import Tensor
from vllm.v1.worker.gpu.spec_decode.speculator import BaseSpeculator

from torch_specops.integrations._table import CacheScope, Salts, predictions
from torch_specops.integrations.vllm.plugin import install_step
from torch_specops.integrations.vllm.speculator_config import search_of
from torch_specops.ops.draft_table import new_draft_table
from torch_specops.ops.drafting import ngram_propose
from torch_specops.ops.tree_propose import tree_propose
from torch_specops.ops.update_draft_table import update_draft_table_
from torch_specops.warmup import warmup


class _ModelFree(BaseSpeculator):  # type: ignore[misc]
    """Drafts from the runner's own history table, without waiting for the device."""

    def __init__(self, vllm_config: Any, device: torch.device, req_states: Any) -> None:
        self.device = device
        self.req_states = req_states
        self.k: int = vllm_config.speculative_config.num_speculative_tokens

    @property
    def history(self) -> tuple[Tensor, Tensor]:
        return self.req_states.all_token_ids.gpu, self.req_states.total_len.gpu

    @abstractmethod
    def draft(self, slots: Tensor, max_drafts: Tensor, temperature: Tensor, seeds: Tensor) -> Tensor:
        """[B, k], padded with -1."""

    def init_cudagraph_manager(self, cudagraph_mode: object) -> None:
        """There is no draft model, so there is no graph to manage."""

    def capture(self) -> None:
        """There is no draft model to capture."""

    def propose(
        self,
        input_batch: Any,
        attn_metadata: object,
        slot_mappings: object,
        last_hidden_states: object,
        aux_hidden_states: object,
        num_sampled: Tensor,
        num_rejected: object,
        last_sampled: Tensor,
        next_prefill_tokens: object = None,
        temperature: Any = None,
        seeds: Any = None,
        *for_draft_models: object,
        dummy_run: bool = False,
        **named_for_draft_models: object,
    ) -> Tensor:
        """int64 [B, k]. A request that sampled nothing is still in its prefill, and is not searched."""
        if dummy_run:
            return torch.zeros(input_batch.num_reqs, self.k, dtype=torch.int64, device=self.device)
        slots = input_batch.idx_mapping
        drafts = self.draft(slots, num_sampled * self.k, temperature, seeds)
        # The runner feeds all k drafts to the model, so padding must be a real token.
        return torch.where(drafts >= 0, drafts, last_sampled.view(-1, 1)[slots])


class NgramSpeculator(_ModelFree):
    """Drafts with `ngram_propose`."""

    def __init__(self, vllm_config: Any, device: torch.device, req_states: Any) -> None:
        super().__init__(vllm_config, device, req_states)
        self.search = search_of(vllm_config.speculative_config)
        warmup(device, torch.float32, ops=["ngram_propose"])

    def draft(self, slots: Tensor, max_drafts: Tensor, temperature: Tensor, seeds: Tensor) -> Tensor:
        return ngram_propose(*self.history, slots=slots, max_drafts=max_drafts, **self.search).drafts


class TableSpeculator(_ModelFree):
    """Drafts chains with `tree_propose`. vLLM shows a speculator no logits, so it learns them from our step."""

    def __init__(self, vllm_config: Any, device: torch.device, req_states: Any) -> None:
        super().__init__(vllm_config, device, req_states)
        self.table = new_draft_table(device=device)
        self.salts = torch.zeros(req_states.max_num_reqs, dtype=torch.int64, device=device)
        self.new_salts, self.cache_config = Salts(), vllm_config.cache_config
        install_step()
        req_states.specops_observer = self.learn
        ops = "token_logprobs", "update_draft_table_", "tree_propose"
        warmup(device, vllm_config.model_config.head_dtype, ops=ops)

    def add_request(self, req_index: int, new_req_data: object = None) -> None:
        """vLLM 0.34 passes only the slot, so there the request's scope is unknown."""
        keys, shared = getattr(new_req_data, "specops_cache_scope", CacheScope())
        scope = CacheScope(keys, shared and self.cache_config.enable_prefix_caching)
        self.salts[req_index].fill_(self.new_salts.of_new_request(scope))

    def draft(self, slots: Tensor, max_drafts: Tensor, temperature: Tensor, seeds: Tensor) -> Tensor:
        by_slot: Any = {"temperature": temperature, "seeds": seeds, "salts": self.salts, "param_slots": slots}
        chain = tree_propose(
            self.table, *self.history, self.k, slots=slots, max_depth=max_drafts, chain=True, **by_slot
        )
        return chain.drafts

    def learn(self, logits: Tensor, batch: Any, inputs: Tensor) -> None:
        """Called before the step. `inputs` is [R], each row's input token."""
        cu_rows, slots = batch.cu_num_logits, batch.idx_mapping
        rows = cu_rows[:-1, None] + torch.arange(1, self.k + 1, device=self.device)
        # What this takes from past a request's rows has no prediction beside it.
        drafts = inputs[rows.clamp(max=len(inputs) - 1)]
        # The row of a prompt's earlier chunk has not seen the whole history.
        whole = slots.masked_fill(batch.seq_lens < self.req_states.prefill_len.gpu[slots], -1)
        top = predictions(logits, cu_rows, self.k + 1)
        update_draft_table_(self.table, *self.history, drafts, *top, slots=whole, param_slots=slots, salts=self.salts)

    def reset_state(self) -> None:
        """vLLM calls this once its warm-up requests have ended."""
        self.table.zero_()
