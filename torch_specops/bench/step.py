"""Calls of `decode_step_`, each with the processors of the one before and more."""

from typing import Any

import torch
from torch.nn.functional import pad

from torch_specops.bench import inputs
from torch_specops.bench.data import SyntheticData
from torch_specops.bench.workload import Workload


def top_p(data: SyntheticData, batch: int) -> Workload:
    """Nothing stops a request."""
    args = {
        **inputs.sampling(data, batch),
        "tokens": pad(data.history(batch), (0, data.num_drafts + 1)),
        "lengths": inputs.each(batch, data.history_length),
        "prompt_lengths": inputs.each(batch, data.history_length // 2),
        "min_tokens": inputs.each(batch, 0),
        "max_tokens": inputs.each(batch, data.history_length + data.num_drafts),
        "stop_ids": inputs.each(batch, -1)[:, None],
        "top_p": inputs.each(batch, 0.95),
    }
    return Workload("decode_step_", args, reads="logits")


def controls(data: SyntheticData, batch: int) -> Workload:
    more = {**inputs.masks(data, batch), **inputs.penalties(batch), "top_k": inputs.each(batch, 50)}
    return _with(top_p(data, batch), more)


def logprobs(data: SyntheticData, batch: int) -> Workload:
    return _with(controls(data, batch), {"top_n": 5})


def everything(data: SyntheticData, batch: int) -> Workload:
    """But for allowed ids, which beside a grammar would leave most rows no token."""
    bias_ids = inputs.ids(data, batch, 100)
    more = {
        **inputs.bad_words(data, batch),
        **inputs.stop_strings(data, batch),
        "bias_ids": bias_ids,
        "bias": torch.ones(bias_ids.shape),
        "min_p": inputs.each(batch, 0.01),
        # It is reached in the middle of the step, so that stop ids are banned and stop strings are searched.
        "min_tokens": inputs.each(batch, (data.history_length + data.num_drafts) // 2),
        "stop_ids": inputs.stops(data, batch)["stop_ids"],
    }
    return _with(logprobs(data, batch), more)


def _with(workload: Workload, more: dict[str, Any]) -> Workload:
    workload.args |= more
    return workload
