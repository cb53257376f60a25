"""The worker of `SPECOPS_TREE`. Importing this imports SGLang's scheduler side."""

from typing import Any

import torch
from sglang.srt.plugins.hook_registry import HookRegistry
from sglang.srt.runtime_context import get_device, get_spec
from sglang.srt.speculative.base_spec_worker import BaseSpecWorker
from sglang.srt.speculative.ngram_worker import NGRAMWorker

from torch_specops.integrations.sglang.corpus import TableCorpus
from torch_specops.integrations.sglang.hooks import VERIFIER_OPS, register_verifier
from torch_specops.integrations.sglang.verifier import seeds_of
from torch_specops.warmup import warmup


class TreeWorker(NGRAMWorker):  # type: ignore[misc]
    """SGLang's n-gram worker, with the table in place of its corpus, and with exact tree sampling."""

    def __init__(self, server_args: Any, gpu_id: int, nccl_port: int, target_worker: Any) -> None:
        # `NGRAMWorker.__init__` would compile and allocate the corpus.
        BaseSpecWorker.__init__(self)
        spec = get_spec()
        self.server_args, self.device = server_args, get_device().device
        self._target_worker, self.model_runner = target_worker, target_worker.model_runner
        self.topk, self.speculative_num_steps = spec.speculative_eagle_topk, spec.speculative_num_steps
        # `max_trie_depth` is how much of a history's end the corpus is shown, which must cover a step's tokens.
        self.draft_token_num = self.speculative_num_draft_tokens = self.max_trie_depth = (
            spec.speculative_num_draft_tokens
        )
        self._prev_decode_rids: set[str] = set()
        # The drafts are chosen for the noise of our verifier. A target that has its hooks already is skipped.
        register_verifier()
        HookRegistry.apply_hooks()
        warmup(self.device, torch.float32, ops=[*VERIFIER_OPS, "token_logprobs"])

    def alloc_memory_pool(self, **pools: Any) -> None:
        super().alloc_memory_pool(**pools)
        slots, max_len = self.req_to_token_pool.req_to_token.shape
        self.ngram_corpus = TableCorpus(
            slots, max_len + self.draft_token_num, self.draft_token_num, chain=self.topk == 1
        )

    def _prepare_draft_tokens(self, batch: Any) -> Any:
        shares = batch.tree_cache.supports_prefix_sharing()
        self.ngram_corpus.begin(batch.reqs, batch.req_pool_indices_cpu, seeds_of(batch).cpu(), shares_prefixes=shares)
        return super()._prepare_draft_tokens(batch)

    def forward_batch_generation(self, batch: Any, *args: Any, **kwargs: Any) -> Any:
        drafts = batch.forward_mode.is_decode()
        result = super().forward_batch_generation(batch, *args, **kwargs)
        if drafts:
            self.ngram_corpus.observe(result.logits_output.next_token_logits)
        return result
