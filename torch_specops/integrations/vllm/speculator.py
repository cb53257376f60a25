"""The n-gram speculator for vLLM 0.34 and newer, whose workers import this module when a user names its method."""

from typing import Any

import torch
from torch import Tensor
from vllm.v1.worker.gpu.spec_decode.speculator import BaseSpeculator

from torch_specops.integrations.vllm.speculator_config import search_of
from torch_specops.ops.ngram_propose import ngram_propose


class NgramSpeculator(BaseSpeculator):  # type: ignore[misc]
    """Drafts with `ngram_propose` from the runner's own history table, without waiting for the device."""

    def __init__(self, vllm_config: Any, device: torch.device, req_states: Any) -> None:
        self.device = device
        self.req_states = req_states
        self.search = search_of(vllm_config.speculative_config)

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
        *for_draft_models: object,
        dummy_run: bool = False,
        **named_for_draft_models: object,
    ) -> Tensor:
        """int64 [B, k]. A request that sampled nothing is still in its prefill, and is not searched."""
        k = self.search["k"]
        if dummy_run:
            return torch.zeros(input_batch.num_reqs, k, dtype=torch.int64, device=self.device)
        slots = input_batch.idx_mapping
        drafts, _ = ngram_propose(
            self.req_states.all_token_ids.gpu,
            self.req_states.total_len.gpu,
            slots=slots,
            max_drafts=num_sampled * k,
            **self.search,
        )
        # The runner feeds all k drafts to the model, so padding must be a real token.
        return torch.where(drafts >= 0, drafts, last_sampled.view(-1, 1)[slots])
