"""Drafts from a smaller model."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from torch_specops.decoding._checks import require_int, require_number
from torch_specops.decoding.architecture import Architecture
from torch_specops.decoding.batch import Batch, Rows
from torch_specops.decoding.constrain import constrain_
from torch_specops.decoding.draft_tree import Budget, DraftTree, Node
from torch_specops.decoding.drafter import Drafter, Drafts, Limits, Target
from torch_specops.decoding.stateful import cached_model
from torch_specops.decoding.tree_policy import TreePolicy
from torch_specops.decoding.vocab import token_bytes
from torch_specops.limits import MAX_DRAFTS
from torch_specops.ops._processors import apply_top_k_top_p_
from torch_specops.ops.drafting import sample_drafts
from torch_specops.ops.state import append_tokens_

# Models that share a tokenizer round its size up by less than this.
_MAX_VOCAB_PADDING = 1024
# Fitted to two real pairs.
_LOGIT_ERROR = 0.7

Path = tuple[int, ...]


@dataclass(frozen=True)
class DraftModel:
    """For `generate(drafts=...)`: a smaller model with the same tokenizer drafts, for as long as that is likely to pay.

    By default it samples with the target's noise, so a seed gives the text of plain decoding. With all three costs at
    0, it drafts until no further node would be among the `k` likeliest.
    """

    model: Any = field(repr=False)
    """A transformers causal LM, of any kind for which `generate` takes drafts."""
    k: int = 16
    """The most drafts for a request in one step."""
    _: KW_ONLY
    tokenizer: Any = field(default=None, repr=False)
    """The draft model's, to be compared with the target's. Without it only the vocabularies' sizes are."""
    num_children: int = 4
    """The most drafts that follow one node, and the most nodes in one of the draft model's passes. 1 gives chains."""
    rejection: bool = False
    """Verify chains by rejection sampling. The text has the target's distribution, but depends on the drafts."""
    block: bool = False
    """As `rejection`, with block verification, which accepts more."""
    pass_cost: float = 0.2
    """The draft model's time for a token, over the target's."""
    draft_cost: float = TreePolicy.draft_cost
    """With the next: as in `TreePolicy`."""
    token_cost: float = TreePolicy.token_cost

    def __post_init__(self) -> None:
        if not isinstance(self.model, torch.nn.Module):
            raise TypeError(f"DraftModel takes a loaded transformers model, got {self.model!r:.80}")
        if not (architecture := Architecture(self.model)).takes_drafts:
            raise ValueError(f"{architecture.no_rollback}, so it cannot be a draft model")
        require_int("k, the number of drafts,", self.k, 0, MAX_DRAFTS)
        require_int("num_children", self.num_children, 1, MAX_DRAFTS)
        for name in ("pass_cost", "draft_cost", "token_cost"):
            require_number(name, getattr(self, name), 0, MAX_DRAFTS)

    def start(self, count: int, target: Target) -> Drafter:
        self._check_tokenizer(target)
        return ModelDrafter(self, count, target)

    def _check_tokenizer(self, target: Target) -> None:
        refusal = "the draft model must have the target's tokenizer, but"
        if self.tokenizer is not None and target.token_bytes:
            # Special tokens have no bytes, and one of a pair may have added a few more.
            for token, (ours, theirs) in enumerate(zip(token_bytes(self.tokenizer), target.token_bytes, strict=False)):
                if ours != theirs and ours and theirs:
                    raise ValueError(f"{refusal} its token {token} is {ours!r}, and the target's is {theirs!r}")
        elif abs((size := Architecture(self.model).vocab_size) - target.vocab_size) >= _MAX_VOCAB_PADDING:
            raise ValueError(
                f"{refusal} it has {size} tokens, and the target {target.vocab_size}. If that is only padding, "
                "give DraftModel its tokenizer"
            )


class ModelDrafter(Drafter):
    """Grows each request's tree by a level with each pass of the draft model."""

    def __init__(self, source: DraftModel, count: int, target: Target) -> None:
        self._source, self._target = source, target
        self._model = cached_model(source.model, Architecture(source.model), count)
        self._by_rejection = source.rejection or source.block
        # Under rejection the text depends on the drafts, so those must not depend on when a neighbour leaves.
        self._fixed_count = count if self._by_rejection else None
        self._trees = [DraftTree() for _ in range(count)]
        # How much of each history the draft model has cached, and the nodes that it was fed after that.
        self._num_seen = [0] * count
        self._fed: list[list[Path]] = [[] for _ in range(count)]

    def propose(self, batch: Batch, limits: Limits) -> Drafts:
        source, lengths = self._source, batch.lengths.tolist()
        costs = source.pass_cost, source.draft_cost, source.token_cost * (self._fixed_count or len(lengths))
        rooms = self._model.room(lengths)
        budgets = [Budget(source.k, min(depth, room), *costs) for depth, room in zip(limits.depths, rooms, strict=True)]
        num_children = source.num_children if limits.branching and not self._by_rejection else 1
        width = num_children if self._model.takes_trees(0) else 1
        kinds = [
            "shared" if not self._by_rejection else "sampled" if own else "greedy" for own in batch.temperature.tolist()
        ]
        draft_logits = None

        for depth in range(source.k):
            level = [tree.to_expand(budget, width) for tree, budget in zip(self._trees, budgets, strict=True)]
            owners = [row for row, nodes in enumerate(level) for _ in nodes]
            if not owners:
                break
            parents = [node for nodes in level for node in nodes]
            logits = self._next_logits(level) if depth else self._first_logits(level, batch, lengths, rooms)
            children = self._sample_(logits, batch, owners, [node.path for node in parents], num_children)
            for row, parent, token_ids, logprobs in zip(owners, parents, *children, strict=True):
                self._trees[row].add(parent, token_ids, logprobs, kinds[row])
            if self._by_rejection:
                if draft_logits is None:
                    draft_logits = logits.new_empty(len(lengths), source.k, logits.shape[1])
                draft_logits[owners, depth] = logits

        # Dropping a draft for its own low chance would bias rejection sampling. Stopping after it does not.
        paths = [tree.drafts(budget, self._by_rejection) for tree, budget in zip(self._trees, budgets, strict=True)]
        tokens = [[path[-1] for path in own] for own in paths]
        if draft_logits is not None:
            return Drafts(tokens, logits=draft_logits, block=source.block)
        return Drafts(tokens, list(map(_parents, paths)))

    def advance(self, staying: Sequence[int], new_tokens: Sequence[Sequence[int]]) -> None:
        kept: list[list[int]] = [[] for _ in self._trees]
        for row, tokens in zip(staying, new_tokens, strict=True):
            self._trees[row].learn(tokens)
            self._trees[row].clear()
            # The newest token is left for the next pass, which needs its logits.
            known = tuple(tokens[:-1])
            kept[row] = [node for node, path in enumerate(self._fed[row], 1) if known[: len(path)] == path]
        self._model.keep(kept)
        if 0 < len(staying) < len(kept):
            self._model.select(staying)
        self._trees = [self._trees[row] for row in staying]
        self._num_seen = [self._num_seen[row] + len(kept[row]) for row in staying]
        self._fed = [[] for _ in staying]

    def _first_logits(self, level: list[list[Node]], batch: Batch, lengths: list[int], rooms: list[int]) -> Tensor:
        """Catch up with every history. One that has no room is read as its last token alone, which hinders no other."""
        self._model.forget([row for row, room in enumerate(rooms) if not (room and self._num_seen[row])])
        spans = zip(batch.tokens, self._num_seen, lengths, rooms, strict=True)
        unseen = [self._embeddable(own[start if room else end - 1 : end].tolist()) for own, start, end, room in spans]
        self._num_seen = [length if room else 0 for length, room in zip(lengths, rooms, strict=True)]
        return self._in_target_vocab(self._model.forward(unseen, list(map(len, level))))

    def _next_logits(self, level: Sequence[Sequence[Node]]) -> Tensor:
        for fed, nodes in zip(self._fed, level, strict=True):
            fed += [node.path for node in nodes]
        drafts = [self._embeddable([node.path[-1] for node in nodes]) for nodes in level]
        logits = self._model.forward([[]] * len(level), list(map(len, level)), drafts, list(map(_parents, self._fed)))
        return self._in_target_vocab(logits)

    def _embeddable(self, tokens: list[int]) -> list[int]:
        """An id that only the target has is read as 0, which can only make the drafts worse."""
        return [token if token < self._model.architecture.vocab_size else 0 for token in tokens]

    def _in_target_vocab(self, logits: Tensor) -> Tensor:
        missing = self._target.vocab_size - logits.shape[1]
        return (pad(logits, (0, missing), value=-torch.inf) if missing else logits).to(self._target.device)

    def _sample_(
        self, logits: Tensor, batch: Batch, owners: list[int], paths: list[Path], num_children: int
    ) -> tuple[list[list[int]], list[list[float]]]:
        """Process and filter each node's logits as its request does, and pick the children and their logprobs."""
        device = self._target.device
        # As with beams, each node becomes a request, whose history ends with its path.
        index, cu_rows = torch.tensor(owners, device=device), torch.arange(len(owners) + 1, device=device)
        nodes = Batch._make(None if field is None else field[index] for field in batch)
        lengths, depths = nodes.lengths.clone(), torch.full_like(index, len(paths[0]))
        append_tokens_(nodes.tokens, nodes.lengths, torch.tensor(paths, dtype=torch.int32, device=device), depths)
        constrain_(logits, Rows(cu_rows, nodes.tokens[:, :0]), nodes)
        apply_top_k_top_p_(logits, cu_rows, nodes.temperature, top_k=nodes.top_k, top_p=nodes.top_p, min_p=nodes.min_p)
        children, logprobs = sample_drafts(
            logits,
            cu_rows,
            depths,
            nodes.temperature,
            nodes.seeds,
            lengths,
            num_children=num_children,
            with_distribution=self._by_rejection,
            logit_error=None if self._by_rejection else _LOGIT_ERROR,
        )
        return children.tolist(), logprobs.tolist()


def _parents(paths: Sequence[Path]) -> list[int]:
    places = {path: place for place, path in enumerate(paths)}
    return [places.get(path[:-1], -1) for path in paths]
