"""A call is an op's arguments by name. This says which part of each belongs to which request."""

import functools
from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from torch_specops.ops import OPS as DECLARED
from torch_specops.reference import batch

Args = dict[str, Any]
# What the first dimension of an argument counts.
Axis = Literal["request", "row", "slot", "param_slot", "beam", "shared"]

OPS = tuple(sorted(DECLARED))
SLOT_MAPS: dict[Axis, str] = {"slot": "slots", "param_slot": "param_slots"}
# With `flat_drafts` these have one entry for each row.
BY_DRAFT = ("drafts", "parents")

# Other offsets than `cu_rows`, and the argument that each divides among the requests.
_PACKED = {"cu_inputs": "cache_slots", "cu_kept": "kept"}
_AXES: dict[tuple[str, int], Axis] = {("B", 0): "request", ("R", 0): "row", ("S", 0): "slot", ("P", 0): "param_slot"}


@functools.cache
def parameters_of(op: str, *, keywords: bool | None = None) -> tuple[str, ...]:
    """The names of an op's optional keywords, of its positional arguments, or by default of both."""
    return tuple(each.name for each in DECLARED[op].overload._schema.arguments if keywords in (None, each.kwarg_only))


def written_by(op: str) -> tuple[str, ...]:
    return DECLARED[op].written


def dtypes_of(op: str, name: str) -> tuple[torch.dtype, ...]:
    return DECLARED[op].specs[name].dtypes


def returned_by(op: str) -> list[str]:
    # The released schema of `grammar_invalid_drafts` gives its result no name.
    return [each.name or "invalid" for each in DECLARED[op].overload._schema.returns]


def axis_of(op: str, name: str, args: Args) -> Axis:
    if not isinstance(args[name], Tensor):
        return "shared"
    if name in BY_DRAFT and args.get("flat_drafts"):
        return "row"
    axis = _AXES.get(DECLARED[op].specs[name].dims[0], "shared")
    if axis == "row" and "beam_scores" in args:
        return "beam"
    return "request" if axis == "param_slot" and "param_slots" not in DECLARED[op].specs else axis


def batch_size(args: Args) -> int:
    for name in args.keys() & {"cu_rows", "cu_kept"}:
        return len(args[name]) - 1
    by_request = ("beam_scores", "num_new", "drafts", "keep_ids", "slots", "lengths")
    return next((len(args[name]) for name in by_request if name in args), 0)


def slots_of(args: Args, axis: Axis) -> list[int]:
    """Each request's row in the tensors of this axis."""
    name = SLOT_MAPS.get(axis)
    return args[name].tolist() if name in args else list(range(batch_size(args)))


def owned_rows(args: Args) -> list[range]:
    edges = args["cu_rows"].tolist()
    return [range(edges[request], edges[request + 1]) for request in range(len(edges) - 1)]


def used_rows(args: Args) -> list[range]:
    """Each request's sampling rows, or its prompt rows where the call asks for those."""
    owned = owned_rows(args)
    counts = args["num_prompt_rows"].tolist() if "num_prompt_rows" in args else [0] * len(owned)
    return [rows[:count] if args.get("prompt") else rows[count:] for rows, count in zip(owned, counts, strict=True)]


def slotted_requests(args: Args) -> list[int]:
    """The requests that have no negative slot."""
    both = zip(slots_of(args, "slot"), slots_of(args, "param_slot"), strict=True)
    return [request for request, slots in enumerate(both) if min(slots) >= 0]


def live_requests(args: Args) -> list[int]:
    """The requests that an op must look at: those with rows to work on and no negative slot."""
    rows = used_rows(args) if "cu_rows" in args and "cu_inputs" not in args else None
    return [request for request in slotted_requests(args) if rows is None or rows[request]]


def drafts_of(args: Args, request: int, rows: range, name: str = "drafts") -> list[int]:
    return batch.drafts_of(args[name], bool(args.get("flat_drafts")), request, rows)


def ancestors_of(args: Args, request: int, rows: range) -> dict[int, list[int]]:
    """For each sampling row that is not padding, the indices of the drafts that lead to it."""
    return batch.paths_of(args.get("drafts"), args.get("parents"), bool(args.get("flat_drafts")), request, rows)


def offsets(counts: Sequence[int], dtype: torch.dtype = torch.int64) -> Tensor:
    return torch.tensor([0, *counts]).cumsum(0).to(dtype)


def take(op: str, args: Args, requests: list[int]) -> Args:
    """The call that holds only these requests, in this order, and no padding rows."""
    taken, rows = dict(args), []
    if "cu_rows" in args:
        owned = owned_rows(args)
        rows = [row for request in requests for row in owned[request]]
        taken["cu_rows"] = offsets([len(owned[request]) for request in requests], args["cu_rows"].dtype)
    for name in args.keys() & _PACKED:
        spans = [range(*args[name][request : request + 2].tolist()) for request in requests]
        taken[name] = offsets(list(map(len, spans)), args[name].dtype)
        taken[_PACKED[name]] = args[_PACKED[name]][[index for span in spans for index in span]]
    if "num_rows" in args:
        taken["num_rows"] = len(rows)
    for name, value in args.items():
        axis = axis_of(op, name, args)
        if axis == "row":
            taken[name] = value[rows]
        elif axis == "beam":
            width = args["beam_scores"].shape[1]
            taken[name] = value[[request * width + beam for request in requests for beam in range(width)]]
        elif axis != "shared" and SLOT_MAPS.get(axis) not in args:
            taken[name] = value[requests]
    return taken


def without(args: Args, *names: str) -> Args:
    return {name: value for name, value in args.items() if name not in names}


def plain_form(op: str, args: Args) -> Args:
    """The live requests of a call, with every table in batch order and drafts as [B, K]."""
    args = take(op, args, live_requests(args))
    plain = without(args, "slots", "param_slots", "flat_drafts")
    for name, value in args.items():
        if (axis := axis_of(op, name, args)) in SLOT_MAPS:
            plain[name] = value[slots_of(args, axis)]
    for name in BY_DRAFT:
        if name in args and args.get("flat_drafts"):
            drafts = [drafts_of(args, request, rows, name) for request, rows in enumerate(used_rows(args))]
            width = args.get("k", max([1, *map(len, drafts)]))
            padded = [own + [-1] * (width - len(own)) for own in drafts]
            plain[name] = torch.tensor(padded, dtype=args[name].dtype).reshape(len(drafts), width)
    return without(plain, "k") if args.get("flat_drafts") else plain
