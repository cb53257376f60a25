"""The table drafter behind the methods of SGLang's `NgramCorpus`. Like that, it runs on the host."""

from collections.abc import Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from torch_specops.integrations._table import CacheScope, Salts, predictions
from torch_specops.ops.draft_table import new_draft_table
from torch_specops.ops.drafting import tree_layout
from torch_specops.ops.tree_propose import tree_propose
from torch_specops.ops.update_draft_table import update_draft_table_


class TableCorpus:
    """A step calls `begin`, `batch_get` and then `observe`. Histories are kept by SGLang's request slots."""

    slots: Tensor
    drafts: Tensor
    parents: Tensor

    def __init__(self, slots: int, max_len: int, nodes: int, *, chain: bool) -> None:
        self.nodes, self.chain = nodes, chain
        self.table = new_draft_table()
        self.tokens = torch.zeros(slots, max_len, dtype=torch.int32)
        self.lengths = torch.zeros(slots, dtype=torch.int32)
        self.salts, self.new_salts = torch.zeros(slots, dtype=torch.int64), Salts()
        self.owners: list[Any] = [None] * slots
        self.unlearnt: tuple[Tensor, Tensor] | None = None

    def begin(self, requests: Sequence[Any], slots: Tensor, seeds: Tensor, *, shares_prefixes: bool) -> None:
        """Learn from the last step, while the histories are still those that it saw, and take in new requests."""
        if self.unlearnt is not None:
            predicted = (each.cpu() for each in self.unlearnt)
            verified: Any = {"parents": self.parents, "slots": self.slots, "salts": self.salts[self.slots]}
            update_draft_table_(self.table, self.tokens, self.lengths, self.drafts, *predicted, **verified)
        self.unlearnt, self.slots, self.seeds = None, slots.clone(), seeds
        settings = (request.sampling_params for request in requests)
        self.temperature = torch.tensor([0.0 if each.top_k == 1 else float(each.temperature) for each in settings])
        for request, slot in zip(requests, slots.tolist(), strict=True):
            if self.owners[slot] is not request:
                self.salts[slot] = self.new_salts.of_new_request(_cache_scope(request, shares_prefixes))
            # A request that SGLang retracted may come back to its old slot, further on than a tail reaches.
            known = len(request.origin_input_ids_unpadded) + len(request.output_ids)
            if self.owners[slot] is not request or known > self.lengths[slot] + self.nodes:
                self.owners[slot] = request
                self._end_with(slot, [*request.origin_input_ids_unpadded, *request.output_ids], known)

    def batch_get(self, ids: object, tails: list[list[int]], lengths: list[int]) -> tuple[NDArray[Any], NDArray[Any]]:
        """Flat tokens [B, N] and masks [B, N, N]. A tail ends its history, and has at least the last step's tokens."""
        for slot, tail, length in zip(self.slots.tolist(), tails, lengths, strict=True):
            self._end_with(slot, tail, length)
        self.drafts, self.parents, _, _ = tree_propose(
            self.table,
            self.tokens,
            self.lengths,
            self.nodes - 1,
            temperature=self.temperature,
            seeds=self.seeds,
            slots=self.slots,
            chain=self.chain,
            salts=self.salts[self.slots],
        )
        # SGLang has no padding, so a spare node holds token 0: at the chain's end, or under the root.
        drafts = self.drafts.clamp(min=0)
        parents = (torch.arange(self.nodes - 1) - 1).expand_as(drafts) if self.chain else self.parents
        tokens = torch.cat([torch.tensor([tail[-1:] for tail in tails]), drafts], 1)
        return tokens.flatten().numpy(), tree_layout(drafts, parents).mask.flatten().numpy()

    def observe(self, logits: Tensor) -> None:
        """Queues the work on the logits' device. The host waits for it only in the next `begin`."""
        cu_rows = torch.arange(0, len(self.slots) * self.nodes + 1, self.nodes, device=logits.device)
        self.unlearnt = predictions(logits, cu_rows, self.nodes)

    def reset(self) -> None:
        self.table.zero_()
        self.unlearnt = None

    def synchronize(self) -> None:
        """No other thread writes the table."""

    def batch_put(self, texts: object) -> None:
        """The table learns from predictions, and the histories are searched as they are."""

    def erase_match_state(self, ids: object) -> None:
        """A slot's next owner overwrites its history."""

    def _end_with(self, slot: int, tail: list[int], length: int) -> None:
        self.tokens[slot, length - len(tail) : length] = torch.tensor(tail)
        self.lengths[slot] = length


def _cache_scope(request: Any, shares_prefixes: bool) -> CacheScope:
    """The keys are those of SGLang's `RadixKey`. `extra_key` includes the LoRA adapter."""
    # The table's contexts are token ids, which say nothing of an image or an embedding.
    only_tokens = request.multimodal_inputs is None and request.input_embeds is None
    shared = shares_prefixes and only_tokens and not request.skip_radix_cache_insert
    return CacheScope((request.extra_key, request.cache_salt or None), shared)
