"""Replays tokenised text as a model's output, to count what each draft policy would gain. Nothing is timed."""

import torch

from benchmarks.real_data import code_edit, text
from benchmarks.table import Table
from torch_specops import DraftPolicy

POLICIES = {
    "vLLM's rule: n 2 to 4, earliest, 5 drafts": DraftPolicy(2, 4, 5, False, None, False),
    "n 1 to 32, latest, a draft for each matched token, at most 16": DraftPolicy(1, 32, 16, True, 1.0, False),
    "`DraftPolicy(min_n=1)`: four for each, at most 64, periodic": DraftPolicy(min_n=1),
    "`DraftPolicy()`: the same, withheld below n = 4": DraftPolicy(),
}


def count_steps(policy: DraftPolicy, prompt: list[int], output: list[int]) -> tuple[int, int]:
    """The forward passes, and the drafts sent, for a model that writes `output`."""
    whole = prompt + output
    tokens, length, steps, drafted = torch.tensor([whole]), len(prompt), 0, 0
    while length < len(whole):
        drafts, proposed = policy.propose(tokens, torch.tensor([length]))
        [count] = policy.choose(proposed.tolist(), [len(whole) - length - 1])
        for draft in drafts[0, :count].tolist():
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
