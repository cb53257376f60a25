"""Replays tokenised text as a model's output, to count what each draft policy would gain. Nothing is timed."""

from dataclasses import replace

import torch

from benchmarks.real_data import code_edit, text
from benchmarks.table import Table
from torch_specops import DraftPolicy
from torch_specops.decoding.draft_budget import TrackRecord, best_width
from torch_specops.decoding.drafts import find_drafts

FREE = DraftPolicy(draft_cost=0, token_cost=0)
POLICIES = {
    "vLLM's rule: n 2 to 4, earliest, 5 drafts": replace(
        FREE, min_n=2, max_n=4, k=5, latest=False, drafts_per_match=None, periodic=False
    ),
    "n 1 to 32, latest, a draft for each matched token, at most 16": replace(
        FREE, k=16, drafts_per_match=1.0, periodic=False
    ),
    "Ours: four for each, at most 64, periodic": FREE,
    "Ours, less the drafts that do not pay on a CPU": DraftPolicy(),
}


def count_steps(policy: DraftPolicy, prompt: list[int], output: list[int]) -> tuple[int, int]:
    """The forward passes, and the drafts sent, for a model that writes `output`."""
    whole, record = prompt + output, TrackRecord()
    tokens, length, steps, drafted = torch.tensor([whole]), len(prompt), 0, 0
    while length < len(whole):
        [offer] = find_drafts(policy, tokens, torch.tensor([length]))
        count = min(best_width(policy, [record.chances(offer)]), len(whole) - length - 1)
        record.add(offer, whole[length])
        for draft in offer.drafts[:count]:
            if draft != whole[length]:
                break
            length += 1
        length, steps, drafted = length + 1, steps + 1, drafted + count
    return steps, drafted


def replay() -> Table:
    texts = {
        kind.title(): [(text(kind)[at : at + 2048], text(kind)[at + 2048 : at + 4096]) for at in range(0, 32768, 4096)]
        for kind in ("prose", "code")
    } | {"Code edit": [code_edit()]}
    table = Table("Policy", *texts)
    for name, policy in POLICIES.items():
        cells = []
        for pairs in texts.values():
            steps, drafted = map(sum, zip(*(count_steps(policy, *pair) for pair in pairs), strict=True))
            cells.append(f"{sum(len(output) for _, output in pairs) / steps:.2f} ({drafted / steps:.1f})")
        table.add(name, *cells)
    return table
