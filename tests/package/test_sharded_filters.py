"""Simulated ranks keep exactly the tokens that the unsharded step keeps, whichever way they find the threshold."""

import itertools
import math
import random

import pytest
import torch

from tests.ops.ranks import on_ranks, split_at
from tests.ops.test_shards import plain_requests

VOCAB = 700
ROWS = {
    "spread": lambda x: 3 * x + 10,
    "around zero": lambda x: x**5,
    "negative": lambda x: x - 100,
    "ties": lambda x: x.round(),
    "one tie": lambda x: (x > 2).float(),
    "sorted": lambda x: x.sort().values,
    "nearly equal": lambda x: 1 + x * 1e-6,
    "mostly banned": lambda x: x.where(x > 1.4, -math.inf),
    "huge": lambda x: (x * 3e4).clamp(-6e4, 6e4),
}
TOP_KS = (0, 1, 5, 63, 64, 65, 72, 73, 200, VOCAB - 1, VOCAB)
FILTERS = [names for count in (1, 2, 3) for names in itertools.combinations(("top_k", "top_p", "min_p"), count)]


def assert_same_survivors(names, dtype, top_ks, max_top_k=None):
    """The processed logprobs list every survivor."""
    draw = random.Random(f"{names} {dtype} {max_top_k}")
    torch.manual_seed(draw.getrandbits(32))
    rows = [(shape(torch.randn(VOCAB)), top_k) for shape in ROWS.values() for top_k in top_ks]
    logits, step = plain_requests(torch.stack([row for row, _ in rows]).to(dtype), "cpu")
    choices = {"temperature": (0, 0.3, 1, 1, 5, 1e4), "top_p": (0, 0.31, 0.87, 0.993, 1), "min_p": (0, 0, 0.003, 0.3)}
    values = {name: torch.tensor(draw.choices(own, k=len(rows))).float() for name, own in choices.items()}
    values["top_k"] = torch.tensor([top_k for _, top_k in rows])
    if max_top_k is not None and max_top_k < VOCAB:
        values["top_p"][values["top_k"] == 0] = 1
    step |= {name: values[name] for name in ("temperature", *names)} | {"top_n": VOCAB, "processed_logprobs": True}
    borders = split_at(0, *sorted(draw.sample(range(VOCAB), draw.choice((1, 2)))), VOCAB)
    results, _ = on_ranks(logits, step | {"max_top_k": max_top_k}, borders)
    expected = torch.ops.specops.decode_step_(logits, **step)
    for result in results:
        torch.testing.assert_close(tuple(result), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("names", FILTERS, ids="+".join)
def test_without_a_bound(names, dtype):
    assert_same_survivors(names, dtype, TOP_KS)


@pytest.mark.parametrize("bound", [1, 5, 64, 65, 1024])
@pytest.mark.parametrize("names", [names for names in FILTERS if "top_k" in names], ids="+".join)
def test_with_a_bound(names, bound):
    assert_same_survivors(names, torch.bfloat16, [top_k for top_k in TOP_KS if top_k <= bound] * 2, bound)
