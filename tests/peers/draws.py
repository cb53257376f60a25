"""Random inputs that several comparisons share."""

import random

import pytest
import torch

# Each test runs once for each seed; the seed in a failing test's name reproduces it.
seeds = pytest.mark.parametrize("seed", range(8))


def seeded(seed: int) -> random.Random:
    torch.manual_seed(seed)
    return random.Random(seed)


def history(rng: random.Random, longest: int) -> list[int]:
    """At least one token, from so small an alphabet that matches, ties and overlaps are common."""
    return rng.choices(range(rng.choice([1, 2, 3, 6, 30])), k=rng.randint(1, rng.choice([min(6, longest), longest])))


def table(histories: list[list[int]], width: int) -> tuple[torch.Tensor, torch.Tensor]:
    """int32 tokens and lengths. What lies past a length looks like more history, as in a reused slot."""
    tokens = torch.randint(3, (len(histories), width), dtype=torch.int32)
    for row, own in zip(tokens, histories, strict=True):
        row[: len(own)] = torch.tensor(own)
    return tokens, torch.tensor(list(map(len, histories)), dtype=torch.int32)


def unpadded(rows: torch.Tensor, counts: torch.Tensor) -> list[list[int]]:
    return [row[:count] for row, count in zip(rows.tolist(), counts.tolist(), strict=True)]


def accepted_paths(rng: random.Random, batch: int, rows: int) -> torch.Tensor:
    """Row 0 and some later rows of each request's tree, padded with -1."""
    paths = [[0, *sorted(rng.sample(range(1, rows), rng.randrange(rows)))] for _ in range(batch)]
    return torch.tensor([path + [-1] * (rows - len(path)) for path in paths])
