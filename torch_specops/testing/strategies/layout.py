"""Lays a plain call out as an engine would pass it: slots, flat drafts, padding, dtypes and strides."""

import zlib
from collections.abc import Sequence

import torch
from torch import Tensor

from torch_specops.testing import calls
from torch_specops.testing.calls import BY_DRAFT, SLOT_MAPS, Args, Axis
from torch_specops.testing.padding import fill_padding, garbage
from torch_specops.testing.strategies.batch import Batch
from torch_specops.testing.strategies.request import Request
from torch_specops.testing.subject import map_tensors
from torch_specops.testing.views import strided

# Any request's value of these is valid for every other, so they can be expanded from one.
_EXPANDABLE = ("top_k", "top_p", "min_p", "seeds", "repetition", "presence", "min_tokens", "max_tokens", "max_drafts")


def lay_out(batch: Batch, args: Args) -> Args:
    op = batch.op
    # A history that is written has one owner, so it gets its slot after a request has been doubled.
    appends = any(calls.axis_of(op, name, args) == "slot" for name in calls.written_by(op))
    # The states' rows are slots too, so that op's strategy draws its own.
    draws_slots = "state_caches" in args
    for axis, name in SLOT_MAPS.items():
        has_tables = any(calls.axis_of(op, each, args) == axis for each in args)
        if has_tables and not ((appends or draws_slots) and axis == "slot") and batch.uses(name):
            args = _scatter_to_slots(batch, args, axis)
    if args.keys() & SLOT_MAPS.values() and not draws_slots and batch.chance(0.2, "shared_slots"):
        args = calls.take(op, args, [*range(calls.batch_size(args)), 0])
    if appends and batch.uses("slots"):
        args = _scatter_to_slots(batch, args, "slot")
    if batch.chance(0.06, "empty"):
        args = calls.take(op, args, [])
    if args.keys() & BY_DRAFT and batch.uses("flat_drafts", 0.4):
        args = _flatten_drafts(op, args)
    if "cu_rows" in args and batch.chance(0.3, "padding_rows"):
        args = _add_padding_rows(op, args, batch.pick((1, 2, 300 if "num_rows" in args else 3)))
    args = _cast(batch, args)
    filled = fill_padding(op, args, garbage(batch.seed)) if batch.chance(0.8, "garbage") else args
    if not batch.chance(0.5, "strides"):
        return filled
    viewed = map_tensors(filled, lambda tensor: _view(batch.shared, tensor))
    for name in _EXPANDABLE:
        # Only its own limit keeps a request from overrunning its history.
        if name in args and not (appends and name == "max_tokens") and batch.shared.chance(0.15):
            viewed[name] = strided(args[name], (0,))
    return viewed


def _scatter_to_slots(batch: Batch, args: Args, axis: Axis) -> Args:
    count, shared = calls.batch_size(args), batch.shared
    # Spare rows repeat a request's until they are filled as padding.
    owners = [*range(count), *[0] * batch.pick((0, 1, 3))]
    shared.shuffle(owners)
    slots = [owners.index(request) for request in range(count)]
    if batch.chance(0.3, "negative_slots"):
        slots[shared.randrange(count)] = shared.negative()
    tables = {name: args[name][owners] for name in args if calls.axis_of(batch.op, name, args) == axis}
    return args | tables | {SLOT_MAPS[axis]: torch.tensor(slots)}


def _flatten_drafts(op: str, args: Args) -> Args:
    flat: Args = {name: torch.zeros(len(args["logits"]), dtype=torch.int64) for name in BY_DRAFT if name in args}
    for name, values in flat.items():
        for own, rows in zip(args[name], calls.used_rows(args), strict=True):
            values[rows.start + 1 : rows.stop] = own[: max(len(rows) - 1, 0)]
    width = {"k": args["drafts"].shape[1]} if "k" in calls.parameters_of(op, keywords=True) else {}
    return args | flat | width | {"flat_drafts": True}


def _add_padding_rows(op: str, args: Args, count: int) -> Args:
    if "num_rows" in args:
        return args | {"num_rows": args["num_rows"] + count}
    by_row = {name: value for name, value in args.items() if calls.axis_of(op, name, args) == "row"}
    return args | {name: torch.cat([rows, rows.new_zeros(count, *rows.shape[1:])]) for name, rows in by_row.items()}


def _cast(batch: Batch, args: Args) -> Args:
    ints = _supported(batch, "int64", "int32")
    # With these, distinct logits stay distinct only in fp32.
    floats = _supported(batch, "float32", *(() if "ties" in batch.lacks else ("bfloat16", "float16")))
    if batch.signature is None:
        int_mix, float_index, parameter_mix = batch.below(6), batch.below(len(floats)), batch.pick((0, 0, 2, 3, 4))
    else:
        int_mix, float_index, parameter_mix = ((0, 1, 0), (1, 0, 0), (2, 2, 2))[batch.signature]
    cast = dict(args)
    for name, value in args.items():
        if not isinstance(value, Tensor):
            continue
        allowed = calls.dtypes_of(batch.op, name)
        if len(allowed) == 1:
            dtype = allowed[0]
        elif name in ("logits", "logprobs"):
            dtype = floats[float_index % len(floats)]
        elif value.is_floating_point():
            dtype = _mixed(
                name, parameter_mix, floats + (_supported(batch, "float64") if torch.float64 in allowed else [])
            )
        else:
            dtype = _mixed(name, int_mix, ints)
            if dtype == torch.int32 and name != "seeds":
                value = value.clamp(-(2**31), 2**31 - 1)
        cast[name] = value.to(dtype)
    return cast


def _supported(batch: Batch, *names: str) -> list[torch.dtype]:
    return [getattr(torch, name) for name in names if name not in batch.lacks]


def _mixed(name: str, mix: int, dtypes: Sequence[torch.dtype]) -> torch.dtype:
    """Mixes 0 and 1 give every argument one dtype; the others give each its own."""
    return dtypes[(mix if mix < 2 else zlib.adler32(name.encode()) * 2654435761 >> 7 * mix) % len(dtypes)]


def _view(shared: Request, tensor: Tensor) -> Tensor:
    style = shared.choice(("contiguous", "padded", "padded", "stepped", "transposed"))
    if style == "contiguous":
        return tensor
    strides, stride = [0] * tensor.dim(), shared.randint(2, 3) if style == "stepped" else 1
    for dim in range(tensor.dim()) if style == "transposed" else reversed(range(tensor.dim())):
        strides[dim] = stride
        stride = stride * max(tensor.shape[dim], 1) + shared.choice((0, 1, 3, 8))
    return strided(tensor, strides, shared.choice((0, 1, 3)))
