"""The table of our ops against their peers: typical inputs first, then each op's worst cases."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

from benchmarks import contests
from benchmarks.contests import Contest
from benchmarks.real_data import RealData, schema_masks
from benchmarks.table import Table, median
from torch_specops.bench import ratio, time_interleaved

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}
# The rows that the chart shows, and their labels there.
HEADLINES = {
    "ngram_propose, prose, 256 x 4,096": "ngram_propose\nvs vLLM (numba)",
    "bitmask, mixed states, fp32": "apply_grammar_bitmask_\nvs xgrammar",
    "min_tokens, fp32": "apply_min_tokens_\nvs vLLM",
    "min_tokens under a grammar, fp32": "apply_min_tokens_, grammar\nvs vLLM",
    "verify_drafts, sampling, fp32": "verify_drafts, sampling\nvs softmax and race",
    "top-p, fp32": "apply_top_k_top_p_\nvs transformers",
    "spec_info_filter, six fields": "spec_info_filter\nvs indexing",
}


class FlatData(RealData):
    """Standard normal logits: no block can be skipped, and top-p keeps most of the vocabulary."""

    def logits(self, rows: int) -> Tensor:
        return torch.randn(rows, self.vocab, generator=torch.Generator().manual_seed(0))


def _repeat(pattern: list[int], ending: list[int]) -> Tensor:
    return torch.tensor((pattern * 4096 + ending)[-4096:], dtype=torch.int32).repeat(256, 1)


def _entries() -> Iterator[tuple[str, Callable[[], Contest]]]:
    real, generator = RealData(), torch.Generator().manual_seed(0)
    for kind, batch, length in (("prose", 256, 4096), ("code", 256, 4096), ("prose", 1, 512), ("prose", 256, 32768)):
        tokens = RealData(history_length=length, kind=kind).history(batch)
        yield f"ngram_propose, {kind}, {batch} x {length:,}", partial(contests.ngram, tokens)
    yield "ngram_propose, code, n 1 to 32", partial(contests.ngram, RealData(kind="code").history(256), 1, 32)
    coin = torch.randint(2, (256, 4096), generator=generator, dtype=torch.int32)
    yield "worst: two tokens at random, n 1 to 32", partial(contests.ngram, coin, 1, 32)
    yield "worst: near misses, n 2 to 4", partial(contests.ngram, _repeat([0, 0, 0, 1], [0] * 4))
    yield "worst: near misses, n 1 to 32", partial(contests.ngram, _repeat([0] * 31 + [1], [0] * 32), 1, 32)
    yield "worst: near misses, n 1 to 1,024", partial(contests.ngram, _repeat([0] * 500 + [1], [0] * 501), 1, 1024)
    yield "worst: one token, n 1 to 1,024", partial(contests.ngram, _repeat([0], []), 1, 1024)

    masks = schema_masks()
    in_string = (masks != 0).float().mean(1) > 0.5
    noise = torch.randint(-(2**31), 2**31, real.bitmask(64).shape, generator=generator, dtype=torch.int32)
    states = {"mixed states": masks, "between strings": masks[~in_string], "inside a string": masks[in_string]}
    for name, own in {**states, "worst: random bits": noise, "all allowed": noise | -1}.items():
        for label, dtype in DTYPES.items():
            yield f"bitmask, {name}, {label}", partial(contests.bitmask, real.widen(own, 64), dtype)

    yield "min_tokens, fp32", partial(contests.min_tokens, False)
    yield "min_tokens under a grammar, fp32", partial(contests.min_tokens, True)
    for name, build in {
        "verify_drafts, greedy": partial(contests.verify, real, True),
        "verify_drafts, sampling": partial(contests.verify, real, False),
        "worst: sampling from flat logits": partial(contests.verify, FlatData(), False),
        "top-p": partial(contests.top_p, real, False),
        "top-k and top-p": partial(contests.top_p, real, True),
        "worst: top-p on flat logits": partial(contests.top_p, FlatData(), False),
    }.items():
        for label, dtype in DTYPES.items():
            yield f"{name}, {label}", partial(build, dtype)
    yield "spec_info_filter, six fields", partial(contests.spec_info, real)
    yield "worst: six small fields", partial(contests.spec_info, RealData(vocab=64))


def against_peers() -> Table:
    table = Table("Work", "Ours, µs", "Baseline, µs", "Baseline / ours", "Ours / roofline")
    for name, build in _entries():
        workload, peer = build()
        roofline = workload.roofline()
        contenders = {"ours": workload.ours(), "peer": peer, **({"roofline": roofline} if roofline else {})}
        times = time_interleaved(contenders, torch.device("cpu"), min_rounds=9)
        speedup = ratio(times["peer"], times["ours"])
        against_roofline = ratio(times["ours"], times["roofline"]) if roofline else ""
        table.add(name, median(times["ours"]), median(times["peer"]), speedup, against_roofline)
        if name in HEADLINES:
            table.headlines[HEADLINES[name]] = speedup
    return table
