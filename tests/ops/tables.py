"""Teaches a draft table, and reads it."""

import math

import torch

from tests.ops.calls import call
from torch_specops import new_draft_table


def taught(device, *lessons, entries=97, table=None, **keywords):
    """A table after one call in which each (text, {token: probability}) is a request."""
    texts, predictions = zip(*lessons, strict=True)
    rows = [[*own.items(), *[(-1, 1.0)] * 16][:16] for own in predictions]
    args = {
        "table": new_draft_table(entries) if table is None else table.clone(),
        "tokens": [[*text, 0, 0, 0][:3] for text in texts],
        "lengths": list(map(len, texts)),
        "drafts": [[] for _ in texts],
        "top_ids": [[[token for token, _ in row]] for row in rows],
        "top_logprobs": [[[math.log(probability) for _, probability in row]] for row in rows],
    }
    return torch.tensor(call("update_draft_table_", device, **args, **keywords), dtype=torch.int32)


def held(table, kind):
    """The weights in each used entry of one kind of context."""
    return [{word % 2**20: word >> 20 for word in entry[1:] if word} for entry in table[kind].tolist() if entry[1]]


def propose(device, table, history, k, **keywords):
    args = {"table": table, "tokens": [history], "lengths": [len(history)], "k": k, **keywords}
    drafts, parents, chances, [count] = call("tree_propose", device, **args)
    return drafts[0][:count], parents[0][:count], chances[0][:count]
