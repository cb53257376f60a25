"""What `TreePolicy` gains on Spec-Bench: tokens a step beside other model-free drafters, and tokens a second."""

import functools
import heapq
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from benchmarks import spec_bench
from benchmarks.table import Table
from torch_specops import DraftPolicy, TreePolicy, generate, ngram_propose
from torch_specops.cli.generate import DEFAULT_MODEL, load
from torch_specops.decoding.batch import Batch, Rows
from torch_specops.decoding.drafter import Drafter, Drafts, DraftSource, Limits, Target

MAX_TOKENS = 96
GPT2 = "openai-community/gpt2"
FREE = {"draft_cost": 0, "token_cost": 0}
# The tokens and the parents of the drafts that follow a text.
Propose = Callable[[list[int]], tuple[list[int], list[int]]]


class Run(NamedTuple):
    prompt: list[int]
    output: list[int]
    steps: int


@dataclass
class Recycling(Drafter):
    """As in Token Recycling (Luo et al., arXiv 2408.08696): each token's latest eight successors, in a fixed tree."""

    k: int
    # How often the successor of each rank is right, roughly. The tree is the k likeliest paths of ranks.
    RANKS = (0.4, 0.12, 0.06, 0.04, 0.03, 0.02, 0.015, 0.01)

    def __post_init__(self) -> None:
        self._successors: dict[int, list[int]] = {}

    def start(self, count: int, target: Target) -> Drafter:
        return self

    def propose(self, batch: Batch, limits: Limits) -> Drafts:
        tokens, parents = [int(batch.tokens[0, batch.lengths[0] - 1])], []
        frontier, (chance, depth) = [], (-1.0, 0)
        while len(parents) < self.k:
            successors = self._successors.get(tokens[-1], []) if depth < limits.depths[0] else []
            for token, share in zip(successors if limits.branching else successors[:1], self.RANKS, strict=False):
                heapq.heappush(frontier, (chance * share, depth + 1, len(parents) - 1, token))
            if not frontier:
                break
            chance, depth, parent, token = heapq.heappop(frontier)
            tokens, parents = [*tokens, token], [*parents, parent]
        self._fed = tokens
        return Drafts([tokens[1:]], [parents])

    def observe(self, logits: Tensor, rows: Rows, batch: Batch) -> None:
        self._successors |= zip(self._fed, logits.topk(len(self.RANKS)).indices.tolist(), strict=True)


@functools.cache
def _loaded(name: str) -> tuple[Any, Any]:
    return load(name, torch.device("cpu"))


def _decode_one(name: str, text: str, drafts: DraftSource, temperature: float = 0.0, seed: int = 0) -> Run:
    model, tokenizer = _loaded(name)
    settings = {"max_tokens": MAX_TOKENS, "temperature": temperature, "seed": seed, "drafts": drafts}
    [done] = generate(model, tokenizer, [text], chat=bool(tokenizer.chat_template), **settings)
    return Run(done.prompt_token_ids, done.token_ids, done.steps)


def decode(path: Path, name: str, count: int, drafts: DraftSource, temperature: float = 0.0) -> list[Run]:
    """One prompt after another, with one table that starts empty."""
    prompts = spec_bench.prompts(path, count)
    return [_decode_one(name, text, drafts, temperature, seed) for seed, (_, text) in enumerate(prompts)]


def _replayed(run: Run, propose: Propose) -> Run:
    """The same text with the steps of a drafter that reads only accepted tokens."""
    whole, length, steps = run.prompt + run.output, len(run.prompt), 0
    while length < len(whole):
        tokens, parents = propose(whole[:length])
        children, node = {edge: child for child, edge in enumerate(zip(parents, tokens, strict=True))}, -1
        while length < len(whole) - 1 and (node, whole[length]) in children:
            node, length = children[node, whole[length]], length + 1
        length, steps = length + 1, steps + 1
    return run._replace(steps=steps)


def _by_vllms_rule(runs: Sequence[Run], k: int) -> list[Run]:
    def propose(text: list[int]) -> tuple[list[int], list[int]]:
        [drafts] = ngram_propose(torch.tensor([text]), torch.tensor([len(text)]), 2, 4, k).drafts.tolist()
        return drafts, list(range(-1, k - 1))

    return [_replayed(run, propose) for run in runs]


def _by_suffix_decoding(runs: Sequence[Run], k: int) -> list[Run]:
    """With trees, and with nothing to hold it back from sending all k."""
    from arctic_inference.suffix_decoding import SuffixDecodingCache

    cache, replayed = SuffixDecodingCache(), []
    for request, run in enumerate(runs):
        cache.start_request(request, run.prompt)
        told = len(run.prompt)

        def propose(text: list[int], request: int = request) -> tuple[list[int], list[int]]:
            nonlocal told
            cache.add_active_response(request, text[told:])
            told = len(text)
            draft = cache.speculate(request, text, k, max_spec_offset=k, min_token_prob=0.0, use_tree_spec=True)
            return draft.token_ids, draft.parents

        replayed.append(_replayed(run, propose))
        cache.add_active_response(request, (run.prompt + run.output)[told:])
        cache.stop_request(request)
    return replayed


def per_step(runs: Sequence[Run]) -> float:
    return sum(len(run.output) for run in runs) / sum(run.steps for run in runs)


def against_ngrams(path: Path) -> Table:
    table = Table("Model", "Prompts", "Temperature", "vLLM's rule", "Tree", "Ratio")
    for name, count in ((DEFAULT_MODEL, 160), (GPT2, 24)):
        for temperature in (0.0, 0.8):
            runs = decode(path, name, count, TreePolicy(16, **FREE), temperature)
            theirs, ours = per_step(_by_vllms_rule(runs, 16)), per_step(runs)
            table.add(name.split("/")[1], count, temperature, f"{theirs:.2f}", f"{ours:.2f}", f"{ours / theirs:.2f}")
    return table


def against_tables(path: Path) -> Table:
    table = Table("Drafts", "vLLM's rule", "SuffixDecoding", "Token Recycling's table", "Tree")
    for k in (4, 16, 64):
        ours, recycled = (decode(path, DEFAULT_MODEL, 48, drafts) for drafts in (TreePolicy(k, **FREE), Recycling(k)))
        every = _by_vllms_rule(ours, k), _by_suffix_decoding(ours, k), recycled, ours
        table.add(k, *(f"{per_step(runs):.2f}" for runs in every))
    return table


def tokens_a_second(path: Path) -> Table:
    """Prefill included. The ways take turns on each prompt, so that a noisy machine treats them alike."""
    torch.set_num_threads(2)
    kept = TreePolicy()
    ways: dict[str, Callable[[], DraftSource]] = {
        "Plain": lambda: DraftPolicy(k=0),
        "`DraftPolicy()`": DraftPolicy,
        "A new `TreePolicy()` each time": TreePolicy,
        "One `TreePolicy()`": lambda: kept,
    }
    _decode_one(DEFAULT_MODEL, "Warm up", TreePolicy())
    timed: dict[str, list[tuple[int, dict[str, float]]]] = {}
    for task, text in spec_bench.prompts(path, 24):
        seconds, outputs = {}, []
        for name, drafts in ways.items():
            start = time.perf_counter()
            outputs.append(_decode_one(DEFAULT_MODEL, text, drafts()).output)
            seconds[name] = time.perf_counter() - start
        if any(output != outputs[0] for output in outputs):
            raise AssertionError(f"the ways of decoding disagree on {text!r}")
        timed.setdefault(task, []).append((len(outputs[0]), seconds))
    table = Table("Task", "Plain, tokens/s", *list(ways)[1:])
    timed["All"] = [run for runs in timed.values() for run in runs]
    for task, runs in timed.items():
        plain, *others = (sum(seconds[name] for _, seconds in runs) for name in ways)
        table.add(task, f"{sum(count for count, _ in runs) / plain:.1f}", *(f"{plain / other:.2f}" for other in others))
    return table
