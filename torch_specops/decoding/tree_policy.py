"""The drafter that needs no draft model: trees from the history and from the model's own earlier predictions."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from torch_specops.decoding._checks import require_int, require_number
from torch_specops.decoding.batch import Batch, Rows
from torch_specops.decoding.draft_budget import best_width
from torch_specops.decoding.drafter import Drafter, Drafts, Limits, Target
from torch_specops.decoding.guide import Guides
from torch_specops.limits import MAX_DRAFTS, MAX_NODES, MAX_TABLE_ENTRIES
from torch_specops.ops.draft_table import new_draft_table
from torch_specops.ops.token_logprobs import token_logprobs
from torch_specops.ops.tree_propose import tree_propose
from torch_specops.ops.update_draft_table import update_draft_table_
from torch_specops.packing import pack_token_ids

_PREDICTIONS = 8


@dataclass(frozen=True, eq=False)
class TreePolicy:
    """Drafts with `tree_propose`, and sends as many of the nodes as are worth a wider pass. It never changes the text.

    The object keeps its table from call to call, and so drafts better with use. The table holds traces of every text
    that it saw, and a request's speed can hint at them: give each tenant a policy of its own.

    A forward pass is taken to cost `1 + token_cost * tokens`, and `draft_cost` more if it has any drafts. The defaults
    suit a CPU. With both at 0, all `k` nodes are sent.
    """

    k: int = 64
    """The most nodes for a request in one step."""
    draft_cost: float = 0.05
    token_cost: float = 0.06
    entries: int = 2**17
    """The size of the table, as for `new_draft_table`: 32 MiB by default."""
    _tables: dict[tuple[torch.device, int], Tensor] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        require_int("k, the number of drafts,", self.k, 0, MAX_NODES)
        require_number("draft_cost", self.draft_cost, 0, MAX_DRAFTS)
        require_number("token_cost", self.token_cost, 0, MAX_DRAFTS)
        require_int("entries", self.entries, 1, MAX_TABLE_ENTRIES)

    def start(self, count: int, target: Target) -> Drafter:
        # Another vocabulary's ids would mean nothing, or not exist.
        if (key := (target.device, target.vocab_size)) not in self._tables:
            # A table that was made in inference mode could not be written outside it.
            with torch.inference_mode(False):
                self._tables[key] = new_draft_table(self.entries, device=target.device)
        return TreeDrafter(self, self._tables[key])


class TreeDrafter(Drafter):
    def __init__(self, policy: TreePolicy, table: Tensor) -> None:
        self._policy, self._table, self._width = policy, table, 0
        self._guides: Guides | None = None

    def use_guides(self, guides: Guides) -> None:
        self._guides = guides

    def propose(self, batch: Batch, limits: Limits) -> Drafts:
        guide = {}
        if self._guides is not None and any(limits.depths):
            guide = self._guides.arguments(batch.ids.tolist())
            self._learn(self._guides.new_words())
        tree = tree_propose(
            self._table,
            batch.tokens,
            batch.lengths,
            self._policy.k,
            temperature=batch.temperature,
            seeds=batch.seeds,
            max_depth=batch.lengths.new_tensor(limits.depths),
            chain=not limits.branching,
            **guide,
        )
        tokens, parents, chances, counts = (tensor.tolist() for tensor in tree)
        self._width = best_width(self._policy, [own[:count] for own, count in zip(chances, counts, strict=True)])

        def sent(rows: list[list[int]]) -> list[list[int]]:
            return [own[: min(count, self._width)] for own, count in zip(rows, counts, strict=True)]

        return Drafts(sent(tokens), sent(parents) if limits.branching else None)

    def _learn(self, words: list[list[int]]) -> None:
        """A value that is copied from the prompt loses its space, and so has other tokens than the history."""
        if words:
            spelled = pack_token_ids(words, device=self._table.device)
            following, lengths = spelled[:, 2:, None], spelled.new_full((len(words),), 2)
            certain = torch.zeros_like(following, dtype=torch.float32)
            update_draft_table_(self._table, spelled, lengths, spelled[:, 2:-1], following, certain)

    def observe(self, logits: Tensor, rows: Rows, batch: Batch) -> None:
        drafts = rows.drafts[:, : self._width]
        parents = None if rows.parents is None else rows.parents[:, : self._width]
        any_token = drafts.new_zeros(len(drafts), self._width + 1)
        scored = token_logprobs(logits, rows.cu_rows, any_token, _PREDICTIONS, num_prompt_rows=rows.num_prompt_rows)
        predicted = scored.top_ids, scored.top_logprobs
        update_draft_table_(self._table, batch.tokens, batch.lengths, drafts, *predicted, parents=parents)
