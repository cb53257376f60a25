"""Prompts from `question.jsonl` of Spec-Bench (Xia et al., https://github.com/hemingkx/Spec-Bench, Apache-2.0)."""

import json
from pathlib import Path

_CHARACTERS = 1500
_TASKS = ("translation", "summarization", "qa", "math_reasoning", "rag")


def prompts(path: Path, count: int) -> list[tuple[str, str]]:
    """(task, first turn), from the six tasks in turn. The drafters' weights were fitted on none of these."""
    by_task: dict[str, list[str]] = {}
    for question in map(json.loads, filter(str.strip, path.read_text("utf-8-sig").split("\n"))):
        task = question["category"] if question["category"] in _TASKS else "conversation"
        by_task.setdefault(task, []).append(question["turns"][0][:_CHARACTERS])
    # Every third, in steps that reach all of the conversations' eight subjects early.
    order = [3 * (turn * 10 % 27) for turn in range(27)]
    return [(task, texts[index]) for index in order for task, texts in by_task.items()][:count]
