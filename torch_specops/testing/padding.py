"""Which entries of a call are padding, and what to put there."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from torch_specops.limits import GREEDY_BELOW
from torch_specops.ops._processors import PROCESSORS
from torch_specops.ops.decode_step import READ_WITHOUT_ROWS
from torch_specops.testing import calls
from torch_specops.testing.calls import BY_DRAFT, Args, Axis
from torch_specops.testing.ops import rules_of

# For each tensor that can hold padding, a mask of its shape that is true where nothing may be read.
Padding = dict[str, Tensor]

# Every request needs these to say that it is padding.
_ALWAYS_READ = ("num_prompt_rows", "slots", "param_slots")
# Lists that end at their first negative id.
_MARKERS = ("start_marker", "end_marker", "forced_ending")
# Tensors whose last dimension is cut short by a count.
_COUNTED_BY = (
    *(pair for each in PROCESSORS for pair in each.counted),
    *(("tokens", "lengths"), ("new_tokens", "num_new"), ("stop_bytes", "stop_lengths"), ("path", "num_tokens")),
    *(("token_ids", "num_ids"), ("token_ids", "num_tokens"), ("bias", "num_ids")),
)


def padding_of(op: str, args: Args) -> Padding:
    rules, live = rules_of(op), calls.live_requests(args)
    masks = {}
    for name, value in args.items():
        axis = calls.axis_of(op, name, args)
        if axis != "shared" and name not in _ALWAYS_READ:
            masks[name] = torch.ones(value.shape, dtype=torch.bool)
            readers = calls.slotted_requests(args) if name in READ_WITHOUT_ROWS and op == "decode_step_" else live
            masks[name][_read_entries(args, axis, readers)] = False
            for listed, count in _COUNTED_BY:
                if listed == name and count in args:
                    masks[name] |= _from_column(value, args[count])
    if "word_offsets" in args:
        _mask_unused_words(args, masks)
    for name in masks.keys() & _MARKERS:
        ended = args[name] < 0
        masks[name] |= (ended.cumsum(1) > ended.long()) | (args["thinking_budget"] < 0)[:, None]
    if "cu_rows" in args:
        _mask_columns_without_rows(args, masks, live)
    if "parents" in args and "drafts" in args:
        masks["parents"] |= args["drafts"] < 0
    if hasattr(rules, "mark_padding"):
        rules.mark_padding(args, masks)
    return masks


def fill_padding(op: str, args: Args, fill: Callable[[Tensor], Tensor]) -> Args:
    masks = padding_of(op, args)
    return args | {name: torch.where(mask, fill(args[name]), args[name]) for name, mask in masks.items() if mask.any()}


def garbage(seed: int) -> Callable[[Tensor], Tensor]:
    """A filler that mixes values that pass for data with ones that break whatever reads them."""
    generator = np.random.default_rng(seed)

    def fill(like: Tensor) -> Tensor:
        if like.is_floating_point():
            values = [math.nan, math.nan, math.inf, -math.inf, 6e4, 1.0, 0.5, -3.0]
        else:
            values = [0, 1, 2, 3, 0, 1, -1, torch.iinfo(like.dtype).min, torch.iinfo(like.dtype).max, 77]
        palette = torch.tensor(values, dtype=None if like.dtype == torch.uint8 else like.dtype).to(like.dtype)
        return palette[torch.from_numpy(generator.integers(len(values), size=like.shape))]

    return fill


def _read_entries(args: Args, axis: Axis, live: list[int]) -> Tensor:
    if axis == "beam":
        return torch.isfinite(args["beam_scores"]).flatten()
    if axis == "row":
        rows = calls.used_rows(args)
        return torch.tensor([row for request in live for row in rows[request]], dtype=torch.int64)
    return torch.tensor(calls.slots_of(args, axis), dtype=torch.int64)[live]


def _from_column(tensor: Tensor, counts: Tensor) -> Tensor:
    return torch.arange(tensor.shape[-1]) >= counts.unsqueeze(-1)


def _mask_unused_words(args: Args, masks: Padding) -> None:
    edges = args["word_offsets"]
    last = edges.shape[1] - 1
    counts = args.get("num_words", torch.full((len(edges),), last)).clamp(0, last).long()
    masks["word_offsets"] |= _from_column(edges, counts + 1)
    masks["word_tokens"] |= _from_column(args["word_tokens"], edges.gather(1, counts[:, None])[:, 0])


def _mask_columns_without_rows(args: Args, masks: Padding, live: list[int]) -> None:
    rows, param_slots = calls.used_rows(args), calls.slots_of(args, "param_slot")
    if "draft_logits" in args:
        masks["draft_logits"][:] = True
    for request in live:
        count, param_slot = len(rows[request]), param_slots[request]
        if "mask_rows" in args:
            masks["mask_rows"][request, count:] = True
        for name in masks.keys() & BY_DRAFT:
            masks[name][rows[request].start if args.get("flat_drafts") else (request, slice(count - 1, None))] = True
        if "seeds" in args:
            tested = 0 if args["temperature"][param_slot].float().item() < GREEDY_BELOW else count - 1
            if "draft_probs" in args:
                masks["draft_probs"][request, tested:] = True
            if "draft_logits" in args:
                masks["draft_logits"][param_slot, :tested] = False
