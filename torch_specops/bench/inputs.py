"""Groups of arguments that several workloads share, by the ops' names for them."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from torch_specops.bench.data import SyntheticData
from torch_specops.packing import pack_bad_words, pack_stop_strings, pack_vocab


def each(batch: int, value: float) -> Tensor:
    return torch.full((batch,), value, dtype=torch.int32 if isinstance(value, int) else torch.float32)


def ids(data: SyntheticData, batch: int, count: int) -> Tensor:
    """Distinct ids in each row, spread over the vocabulary."""
    count = min(count, data.vocab // 2)
    return (torch.arange(count) * (data.vocab // count) + torch.arange(batch)[:, None] % 2).int()


def cu_rows(batch: int, rows_each: int) -> Tensor:
    return torch.arange(batch + 1, dtype=torch.int32) * rows_each


def rows(data: SyntheticData, batch: int) -> dict[str, Tensor]:
    return {"logits": data.logits(batch * (data.num_drafts + 1)), "cu_rows": cu_rows(batch, data.num_drafts + 1)}


def history(data: SyntheticData, batch: int) -> dict[str, Tensor]:
    return {"tokens": data.history(batch), "lengths": each(batch, data.history_length)}


def masks(data: SyntheticData, batch: int) -> dict[str, Tensor]:
    rows_each = data.num_drafts + 1
    return {"bitmask": data.bitmask(batch * rows_each), "mask_starts": cu_rows(batch, rows_each)[:-1]}


def automaton(data: SyntheticData, batch: int) -> dict[str, Tensor]:
    """128 states, as in a tool call: most force one byte, and each eighth is inside a string."""
    transitions, states = torch.full((128, 256), -1, dtype=torch.int32), torch.arange(128, dtype=torch.int32)
    transitions[::8] = states[::8, None]
    transitions[states, ord("a") + states % 26] = (states + 1) % 128
    return {"transitions": transitions, "accepting": states == 127, "states": each(batch, 0)}


def stops(data: SyntheticData, batch: int) -> dict[str, Tensor]:
    return {"num_generated": each(batch, 4), "min_tokens": each(batch, 100), "stop_ids": ids(data, batch, 2) + 1}


def stop_strings(data: SyntheticData, batch: int) -> dict[str, Tensor]:
    return {
        **pack_stop_strings([["\n\nUser:", "</answer>"]] * batch)._asdict(),
        **pack_vocab([b" %x" % token for token in range(data.vocab)])._asdict(),
    }


def penalties(batch: int) -> dict[str, Tensor]:
    return {"repetition": each(batch, 1.1), "frequency": each(batch, 0.2), "presence": each(batch, 0.2)}


def bad_words(data: SyntheticData, batch: int) -> dict[str, Tensor]:
    words = [[token % data.vocab for token in range(first, first + 1 + first % 3)] for first in range(32)]
    return pack_bad_words([words] * batch)._asdict()


def thinking(data: SyntheticData, batch: int) -> dict[str, Tensor]:
    """The whole history is thinking, and is searched. The budget is spent on each request's last row."""
    return {
        "thinking_budget": each(batch, data.history_length + data.num_drafts - 1),
        "turn_starts": each(batch, 0),
        "start_marker": data.history(batch)[:, :1].contiguous(),
        "end_marker": each(batch, data.vocab - 1)[:, None],
    }


def sampling(data: SyntheticData, batch: int) -> dict[str, Tensor]:
    """The drafts are placeholders: which ones are accepted depends on the device and the dtype."""
    drafts = torch.zeros(batch, data.num_drafts, dtype=torch.int32)
    return {**rows(data, batch), "drafts": drafts, "temperature": each(batch, 0.8), "seeds": torch.arange(batch)}


def step(data: SyntheticData, batch: int) -> dict[str, Any]:
    """The drafts are a binary tree, filled level by level, where an op takes one."""
    token_ids, text, k = ids(data, batch, 100), data.history(batch), data.num_drafts
    return {
        **dict.fromkeys(("drafts", "grammar_drafts"), text[:, :k].contiguous()),
        "parents": (torch.arange(k, dtype=torch.int32) // 2 - 1).repeat(batch, 1),
        "depths": each(batch * (k + 1), 1),
        "new_tokens": text[:, : k + 1].contiguous(),
        "num_new": each(batch, k + 1),
        "prompt_lengths": each(batch, data.history_length // 2),
        "seq_lens": each(batch, 100),
        "max_tokens": each(batch, 1000),
        "num_acceptable": each(batch, 2),
        "token_ids": token_ids,
        "bias": torch.ones(token_ids.shape),
        **penalties(batch),
        "k": k,
        "num_rows": batch * (k + 1),
    }


_GROUPS = step, history, sampling, masks, stops, stop_strings, bad_words, thinking, automaton


def named(names: Iterable[str], data: SyntheticData, batch: int) -> dict[str, Any]:
    """Each argument from the first group that has its name."""
    missing, found = set(names), dict[str, Any]()
    for group in _GROUPS:
        # A tiny call tells a group's names, without the cost of its real tensors.
        if wanted := missing.intersection(group(SyntheticData(16, 2, 16), 1)):
            found |= {name: value for name, value in group(data, batch).items() if name in wanted}
            missing -= wanted
    if missing:
        raise KeyError(f"no group has {', '.join(sorted(missing))}: write a workload in bench/workloads.py")
    return found
