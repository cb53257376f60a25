"""A whole engine: slots, chunked prefill, chains and trees, an asynchronous grammar, logprobs and filtered state."""

import random
from dataclasses import dataclass, field

import torch
from torch import Tensor

from torch_specops.packing import pack_token_ids, padded
from torch_specops.testing.calls import Args, offsets, returned_by
from torch_specops.testing.engine import drafters
from torch_specops.testing.engine.cache import PagedCache
from torch_specops.testing.engine.step import Mode, decode_plainly, masks_of, record, settings_of
from torch_specops.testing.engine.world import MAX_OUTPUT, MAX_PROMPT, SLOTS, Model, Outcome, Request
from torch_specops.testing.rounding import require_right
from torch_specops.testing.separate_ops import Ops, call
from torch_specops.testing.subject import Results, expected_of, require, require_equal

# For each request, the tokens that precede each of its rows.
_Contexts = list[list[list[int]]]

_TOP_N = 2
_DECOYS = 3
_NGRAM = {"min_n": 1, "max_n": 3}


@dataclass
class _Running:
    request_id: int
    request: Request
    slot: int
    plain: Outcome
    outcome: Outcome = field(default_factory=Outcome)
    prefilled: int = 0

    @property
    def history(self) -> list[int]:
        return self.request.prompt[: self.prefilled] + self.outcome.tokens


class Engine:
    """`ops` do the work. `checked_ops` are the same, but show each result to be right before they return it."""

    def __init__(self, ops: Ops, checked_ops: Ops, model: Model, num_drafts: int, modes: list[Mode]) -> None:
        self.ops, self.checked_ops, self.model, self.num_drafts = ops, checked_ops, model, num_drafts
        self.modes, self.table = modes, drafters.DraftTable(checked_ops)
        # A cache must see every step, so it is kept only where its ops are under test.
        self.cache = PagedCache(ops) if any(mode.part == "cache" for mode in modes) else None
        self.running: list[_Running] = []
        self.admitted = 0
        self.history = {
            "tokens": torch.ones(SLOTS, MAX_PROMPT + MAX_OUTPUT, dtype=torch.int64),
            "lengths": torch.full((SLOTS,), MAX_PROMPT),
            "prompt_lengths": torch.zeros(SLOTS, dtype=torch.int64),
            "turn_starts": torch.zeros(SLOTS, dtype=torch.int64),
        }
        # Drafts and the count of generated tokens pass from step to step only through spec_info_filter.
        self.state: Args = {
            "fields": [torch.full((1, num_drafts), -1), torch.tensor([0])],
            "have_ids": torch.tensor([-1]),
        }

    def admit(self, seed: int) -> None:
        """Start a request in the first free slot, which still holds its last owner's tokens."""
        if free := sorted(set(range(SLOTS)) - {each.slot for each in self.running}):
            request, self.admitted = Request(self.model, seed), self.admitted + 1
            self.history["lengths"][free[0]], self.history["prompt_lengths"][free[0]] = 0, len(request.prompt)
            self.history["turn_starts"][free[0]] = request.turn_start
            if self.cache:
                self.cache.admit(free[0])
            plain = decode_plainly(expected_of, self.model, request, Mode())
            self.running.append(_Running(self.admitted, request, free[0], plain))

    def abort(self, seed: int) -> None:
        if self.running:
            self._compare(self.running.pop(seed % len(self.running)))

    def filter(self, seed: int) -> None:
        """Reorder the batch and drop the state of requests that have left, which may have been done already."""
        if self.running:
            random.Random(seed).shuffle(self.running)
            keep_ids = torch.tensor([each.request_id for each in self.running])
            *fields, ids = call(self.ops, "spec_info_filter", self.state, keep_ids=keep_ids).values()
            self.state = {"fields": fields, "have_ids": ids}

    def step(self, seed: int) -> None:
        if not self.running:
            return
        self.filter(seed)
        draw, batch, mode = random.Random(seed), self.running, self.modes[seed % len(self.modes)]
        slots = torch.tensor([each.slot for each in batch])
        chunk = draw.choice((MAX_PROMPT, 2, 3, 4))
        prompt_rows = self._prefill(slots, chunk)
        values = settings_of(self.model, [each.request for each in batch]) | self.history
        values |= {"slots": slots, "seq_lens": self.history["lengths"][slots]}
        proposed, generated = self.state["fields"]
        planned = [self._plan_drafts(draw, each, own) for each, own in zip(batch, proposed.tolist(), strict=True)]
        drafted, seen = self._trees(draw, planned, values, mode) if mode.tree else self._chains(draw, planned)
        contexts = [
            [each.history + row for row in own] if each.prefilled == len(each.request.prompt) else []
            for each, own in zip(batch, seen, strict=True)
        ]
        rows = [row for before, own in zip(prompt_rows, contexts, strict=True) for row in before + own]
        if self.cache:
            self.cache.feed(self._texts(batch), chunk, drafted, contexts)
        values |= drafted | {
            "logits": torch.stack([*map(self.model.logits, rows), torch.full((self.model.vocab,), torch.nan)]),
            "cu_rows": offsets([len(before + own) for before, own in zip(prompt_rows, contexts, strict=True)]),
            "num_prompt_rows": torch.tensor(list(map(len, prompt_rows))),
            "top_n": _TOP_N,
            "num_generated": generated.clamp(min=0),
        }
        values |= self._masks_of_rows(contexts) if mode.tree else self._grammar(draw, values, planned, contexts)
        if mode.part == "table":
            self.table.learn(self.model, values, contexts)
        elif mode.part == "grammar":
            values |= self._prune(draw, values, contexts)
        results = mode.run(self.ops, values | {"logits": values["logits"].clone()})
        self._check_kept(values, contexts, results)
        following = [
            [each.request.prompt[len(row)] for row in rows] for each, rows in zip(batch, prompt_rows, strict=True)
        ]
        self._check_logprobs(values, prompt_rows, pack_token_ids(following), prompt=True)
        self._finish_step(values, results)
        if self.cache:
            # The newest token has no entry yet, unless it is the end of a chunk.
            cached = [len(each.history) - bool(rows) for each, rows in zip(batch, contexts, strict=True)]
            self.cache.commit(self._texts(batch), cached, results)

    @staticmethod
    def _texts(batch: list[_Running]) -> dict[int, list[int]]:
        return {each.slot: each.request.prompt + each.outcome.tokens for each in batch}

    def _prefill(self, slots: Tensor, chunk: int) -> _Contexts:
        """Append each prompt's next chunk, and return the context of each row that serves prompt logprobs."""
        chunks, rows = [], []
        for each in self.running:
            prompt, start = each.request.prompt, each.prefilled
            each.prefilled = min(start + chunk, len(prompt))
            chunks.append(prompt[start : each.prefilled])
            scored = (
                range(start + 1, min(each.prefilled + 1, len(prompt))) if each.request.wants_prompt_logprobs else ()
            )
            rows.append([prompt[:end] for end in scored])
        if any(chunks):
            self._append(slots, pack_token_ids(chunks), torch.tensor(list(map(len, chunks))))
        return rows

    def _plan_drafts(self, draw: random.Random, each: _Running, proposed: list[int]) -> list[int]:
        """The n-gram drafts, or those of a drafter that knows the answer and makes at most one mistake."""
        if not each.outcome.tokens:
            return []
        if draw.random() < 0.4:
            return [token for token in proposed if token >= 0]
        drafts = [*each.plain.tokens[len(each.outcome.tokens) :], *draw.choices(self.model.likely, k=self.num_drafts)]
        drafts[draw.randrange(len(drafts))] = draw.choice(self.model.likely)
        return drafts[: self.num_drafts]

    def _chains(self, draw: random.Random, planned: list[list[int]]) -> tuple[Args, _Contexts]:
        """The drafts, and those that each row sees. The device may keep fewer than the masks were laid out for."""
        drafts = [own[: draw.choice((len(own), len(own), draw.randint(0, len(own))))] for own in planned]
        seen = [[own[:j] for j in range(len(own) + 1)] for own in drafts]
        return {"drafts": padded(drafts, self.num_drafts).long()}, seen

    def _trees(self, draw: random.Random, planned: list[list[int]], values: Args, mode: Mode) -> tuple[Args, _Contexts]:
        size = self.num_drafts + _DECOYS
        if mode.part == "head":
            texts = [each.history for each in self.running]
            grown = drafters.from_head(self.checked_ops, draw, self.model, texts, values, size)
        elif mode.part == "table":
            grown = self.table.propose(values, size)
        else:
            grown = [drafters.grow(draw, own, self.model.likely, size) for own in planned]
        grown = [tree if each.outcome.tokens else [] for each, tree in zip(self.running, grown, strict=True)]
        return drafters.pack(grown, size), drafters.attended(self.ops, grown, size)

    def _masks_of_rows(self, contexts: _Contexts) -> Args:
        masks = [
            each.request.grammar_allows(row[len(each.request.prompt) :])
            for each, rows in zip(self.running, contexts, strict=True)
            for row in rows
        ]
        return {"bitmask": masks_of(self.model, masks), "mask_starts": offsets(list(map(len, contexts)))[:-1]}

    def _prune(self, draw: random.Random, values: Args, contexts: _Contexts) -> Args:
        """As `_grammar` for trees: from a draft that the grammar did not take on, the masks allow everything."""
        fed, bitmask = values["drafts"].clone(), values["bitmask"].clone()
        expected = torch.full_like(fed, -1)
        for b, (each, rows) in enumerate(zip(self.running, contexts, strict=True)):
            real = {0}
            for j in range(1, len(rows)):
                parent = int(values["parents"][b, j - 1]) + 1
                allowed = each.request.grammar_allows(rows[parent][len(each.request.prompt) :])
                if draw.random() < 0.25:
                    fed[b, j - 1] = -1
                if parent in real and fed[b, j - 1] >= 0 and (allowed is None or rows[j][-1] in allowed):
                    real.add(j)
                    expected[b, j - 1] = rows[j][-1]
                else:
                    bitmask[values["mask_starts"][b] + j] = -1
        masks = {"bitmask": bitmask, "grammar_drafts": fed}
        (pruned,) = call(self.ops, "grammar_prune_drafts", values | masks).values()
        require_equal({"drafts": pruned.long()}, {"drafts": expected}, "the grammar")
        return masks | {"drafts": pruned}

    def _grammar(self, draw: random.Random, values: Args, planned: list[list[int]], contexts: _Contexts) -> Args:
        """Fill masks as an asynchronous engine does: past the drafts that the grammar took, they allow everything."""
        masks: list[list[int] | None] = [None]
        fake_rows: list[int] = []
        starts, fed = [], []
        for each, own, rows, end in zip(self.running, planned, contexts, values["cu_rows"][1:].tolist(), strict=True):
            fed.append(own[: draw.choice((len(own), len(own), draw.randint(0, len(own))))])
            starts.append(-1 if each.request.grammar is None else len(masks))
            real = [each.request.grammar_allows(each.outcome.tokens)]
            for j, draft in enumerate(fed[-1]):
                if draft not in (real[-1] or ()):
                    break
                real.append(each.request.grammar_allows(each.outcome.tokens + own[: j + 1]))
            masks += real + [None] * (len(own) + 1 - len(real))
            fake_rows += range(end - len(rows) + len(real), end) if each.request.grammar else ()
        grammar = {"bitmask": masks_of(self.model, masks), "mask_starts": torch.tensor(starts)}
        grammar["grammar_drafts"] = padded(fed, self.num_drafts).long()
        grammar |= call(self.ops, "grammar_reject_drafts", values | grammar)
        invalid = call(self.ops, "grammar_invalid_drafts", values | grammar, num_rows=len(values["logits"]))["invalid"]
        flagged = invalid.nonzero()[:, 0].tolist()
        require(flagged == fake_rows, f"rows {flagged} are flagged invalid, but rows {fake_rows} have no real mask")
        return grammar

    def _check_kept(self, values: Args, contexts: _Contexts, results: Results) -> None:
        """The rows whose cache entries stay, and whose logits are scored, must have seen just the kept tokens."""
        tokens, counts = results["new_tokens"].tolist(), results["num_kept"].tolist()
        kept = [[each.history + tokens[b][:j] for j in range(counts[b])] for b, each in enumerate(self.running)]
        for b, path in enumerate(results["path"].tolist() if "path" in results else ()):
            cached = [dict(enumerate(contexts[b])).get(row) for row in path[: counts[b]]]
            require(cached == kept[b], f"path {path} keeps the cache of {cached}, but the text is {kept[b]}")
        given = {name: results[name] for name in returned_by("token_logprobs") if name in results}
        keywords = {"num_tokens": results["num_kept"], "path": results.get("path")}
        self._check_logprobs(values, kept, results["new_tokens"], given, **keywords)

    def _check_logprobs(
        self, values: Args, contexts: _Contexts, token_ids: Tensor, given: Results | None = None, **keywords: object
    ) -> None:
        """Compare the batch's scores, given or from its raw logits, with each token scored alone on its own context."""
        places = [(request, j) for request, rows in enumerate(contexts) for j in range(len(rows))]
        if not places:
            return
        scored = given or call(self.ops, "token_logprobs", values, token_ids=token_ids, temperature=None, **keywords)
        index = tuple(zip(*places, strict=True))
        alone = {
            "logits": torch.stack([self.model.logits(contexts[request][j]) for request, j in places]),
            "cu_rows": torch.arange(len(places) + 1),
            "token_ids": token_ids[index][:, None],
            "top_n": _TOP_N,
        }
        require_right("token_logprobs", alone, {name: value[index][:, None] for name, value in scored.items()})

    def _finish_step(self, values: Args, results: Results) -> None:
        batch = self.running
        for request, each in enumerate(batch):
            record(each.outcome, results, request)
            self._compare(each)
        if "tokens" in results:
            self.history |= {name: results[name] for name in ("tokens", "lengths")}
        else:
            self._append(values["slots"], results["new_tokens"], results["num_kept"])
        proposal = call(self.ops, "ngram_propose", self.history | _NGRAM, slots=values["slots"], k=self.num_drafts)
        # Wrong drafts never change the text, so they are compared with those of the engine's own lists.
        histories = [each.history for each in batch]
        own = {"tokens": pack_token_ids(histories), "lengths": torch.tensor(list(map(len, histories)))}
        require_equal(proposal, expected_of("ngram_propose", own | _NGRAM | {"k": self.num_drafts}), "the true history")
        self.state = self.state | {
            "fields": [proposal["drafts"].long(), values["num_generated"] + results["num_kept"]],
            "have_ids": torch.tensor([each.request_id for each in batch]),
        }
        self.running = [each for each in batch if not each.outcome.ending]

    def _compare(self, each: _Running) -> None:
        def agrees() -> bool:
            if each.outcome.ending or len(each.outcome.tokens) >= len(each.plain.tokens) + any(each.plain.ending[:1]):
                return each.outcome == each.plain
            return each.outcome.tokens == each.plain.tokens[: len(each.outcome.tokens)]

        if not agrees():
            # Rounding may part the ops from the references. It may not part them from themselves.
            each.plain = decode_plainly(self.checked_ops, self.model, each.request, self.modes[0])
        require(agrees(), f"request {each.request_id} has {each.outcome}, but token by token it has {each.plain}")

    def _append(self, slots: Tensor, new_tokens: Tensor, num_new: Tensor) -> None:
        self.history |= call(
            self.ops, "append_tokens_", self.history, slots=slots, new_tokens=new_tokens, num_new=num_new
        )
