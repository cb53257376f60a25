"""What a guide gains on greedy tool calls: the second half of a file, since its weights were fitted on the first."""

import json
import time
from pathlib import Path
from typing import Any, NamedTuple

import torch

from benchmarks.real_data import model_and_tokenizer
from benchmarks.table import Table
from torch_specops import DraftPolicy, TreePolicy, generate
from torch_specops.decoding.drafter import DraftSource

MAX_TOKENS, TIMED_CALLS = 128, 40


class Run(NamedTuple):
    tokens: list[int]
    steps: int
    until_first_pass: float
    seconds: float


def _calls(path: Path) -> list[dict[str, Any]]:
    calls = [json.loads(line) for line in path.read_text("utf-8-sig").split("\n") if line.strip()]
    return calls[len(calls) // 2 :]


def _run(call: dict[str, Any], drafts: DraftSource | None) -> Run:
    settings = {"json_schema": call["json_schema"], "max_tokens": MAX_TOKENS, "drafts": drafts}
    model, times = model_and_tokenizer(), [time.perf_counter()]
    [done] = generate(*model, [call["messages"]], on_step=lambda _: times.append(time.perf_counter()), **settings)
    return Run(done.token_ids, done.steps, times[1] - times[0], times[-1] - times[0])


def tokens_a_step(path: Path) -> Table:
    """Default settings, so each call has an empty table."""
    torch.set_num_threads(2)
    runs = [_run(call, None) for call in _calls(path)]
    tokens, steps = sum(len(run.tokens) for run in runs), sum(run.steps for run in runs)
    table = Table("Calls", "Tokens", "Passes", "Tokens a step")
    table.add(len(runs), tokens, steps, f"{tokens / steps:.2f}")
    return table


def against_plain_decoding(path: Path) -> Table:
    """One table for all calls. The two ways take turns on each, so that a noisy machine treats them alike."""
    torch.set_num_threads(2)
    calls, policy = _calls(path)[:TIMED_CALLS], TreePolicy()
    _run(calls[0], None)
    plain, ours = zip(*((_run(call, DraftPolicy(k=0)), _run(call, policy)) for call in calls), strict=True)
    if [run.tokens for run in plain] != [run.tokens for run in ours]:
        raise AssertionError("the ways of decoding disagree")
    plain_first, our_first = (sum(run.until_first_pass for run in runs) for runs in (plain, ours))
    plain_all, our_all = (sum(run.seconds for run in runs) for runs in (plain, ours))
    tokens, plain_rest = sum(len(run.tokens) for run in ours), plain_all - plain_first
    speeds = plain_rest / (our_all - our_first), plain_rest / (our_all - plain_first), plain_all / our_all
    table = Table(
        "Calls",
        "Tokens a step",
        "Plain, tokens/s",
        "After the prompt's pass",
        "With what it adds to that",
        "Whole call",
    )
    per_step, rate = tokens / sum(run.steps for run in ours), (tokens - len(calls)) / plain_rest
    table.add(len(calls), f"{per_step:.2f}", f"{rate:.1f}", *(f"{speed:.2f}" for speed in speeds))
    return table
