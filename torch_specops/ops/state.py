"""Ops that carry a request's state from step to step: its history, its caches and its drafter's tensors."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

import torch_specops.reference as reference
from torch_specops.limits import MAX_DRAFTS, MAX_INT32
from torch_specops.ops._call import Output
from torch_specops.ops._checks import (
    Args,
    Sizes,
    require_device,
    require_range,
    require_size,
    require_tensors,
    require_together,
)
from torch_specops.ops._declare import op

append_tokens_ = op(reference.append_tokens_, writes=["tokens", "lengths"])


class PassInputs(NamedTuple):
    input_ids: Tensor
    positions: Tensor
    cache_slots: Tensor
    cu_inputs: Tensor
    logit_rows: Tensor
    cu_rows: Tensor
    requests: Tensor
    nodes: Tensor
    previous: Tensor


def _pass_inputs(args: Args, size: Sizes) -> dict[str, Output]:
    require_range("block_size", args["block_size"], 1, MAX_INT32)
    require_range("num_inputs", args["num_inputs"], 0, MAX_INT32)
    require_range("shift", args["shift"], 0, MAX_DRAFTS)
    require_range("first_draft", args["first_draft"], 0, MAX_DRAFTS)
    outputs = dict.fromkeys(PassInputs._fields, Output((args["num_inputs"],)))
    offsets = Output((size["B"] + 1,))
    return outputs | {"cu_inputs": offsets, "logit_rows": Output((size["B"] * (size["K"] + 1),)), "cu_rows": offsets}


prepare_inputs = op(reference.prepare_inputs, _pass_inputs, returns=PassInputs)


class Committed(NamedTuple):
    kept: Tensor
    last: Tensor
    cu_kept: Tensor


def _committed(args: Args, size: Sizes) -> dict[str, Output]:
    require_tensors(args, "caches", "computed", "blocks", "block_size")
    return {"kept": Output((size["T"],)), "last": Output((size["B"],)), "cu_kept": Output((size["B"] + 1,))}


commit_inputs_ = op(reference.commit_inputs_, _committed, returns=Committed, writes=["caches", "computed"])


def _check_states(args: Args, size: Sizes) -> None:
    require_together(args, "computed", "checkpoints", "interval")
    if args["interval"] is not None:
        require_range("interval", args["interval"], 1, MAX_INT32)
    require_tensors(args, "state_caches", "kept", "rows", "window")
    require_tensors(args, "values", "kept", "inputs")
    if len(args["state_caches"]) != len(args["values"]):
        raise ValueError(f"state_caches has {len(args['state_caches'])} tensors but values has {len(args['values'])}")
    for index, (state, value) in enumerate(zip(args["state_caches"], args["values"], strict=True)):
        if value.dtype != state.dtype:
            raise TypeError(f"values[{index}] must be {state.dtype} as state_caches[{index}] is, got {value.dtype}")
        problem = (
            f"values[{index}] must have the shape [inputs, ...] where state_caches[{index}] has [rows, window, ...]"
        )
        torch._check_value(value.dim() + 1 == state.dim(), problem.__str__)
        for dim in range(1, value.dim()):
            require_size(f"values[{index}]", value, state.shape[dim + 1], f"as state_caches[{index}] has", dim)


commit_states_ = op(reference.commit_states_, _check_states, writes=["state_caches"])


class Filtered(NamedTuple):
    fields: list[Tensor]
    ids: Tensor


def _filtered(args: Args, size: Sizes) -> dict[str, Any]:
    fields, keep_ids = args["fields"], args["keep_ids"]
    if not fields and args["have_ids"] is None:
        raise ValueError("fields is empty and have_ids is None, so the ids are unknown")
    source = "fields[0]" if args["have_ids"] is None else "have_ids"
    for index, field in enumerate(fields):
        require_device(f"fields[{index}]", field, "keep_ids", keep_ids.device)
        if field.dim() == 0:
            raise ValueError(f"fields[{index}] must have one leading entry for each request, got a scalar")
        require_size(f"fields[{index}]", field, size.setdefault("N", field.shape[0]), f"as {source} has")
    kept_fields = [Output((size["B"], *field.shape[1:]), field.dtype) for field in fields]
    return {"kept_fields": kept_fields, "ids": Output((size["B"],), keep_ids.dtype)}


spec_info_filter = op(reference.spec_info_filter, _filtered, returns=Filtered, differentiates=["fields"])
