"""One number for each small argument, by which ranks find out whether they were given the same.

Only what the step reads counts, since padding may hold anything. The sums are of integers, so their order is free.
"""

import itertools

import torch
from torch import Tensor

from torch_specops.ops import OPS
from torch_specops.ops._checks import Args
from torch_specops.ops._processors import PROCESSORS
from torch_specops.ops.decode_step import READ_WITHOUT_ROWS

_SPECS = OPS["decode_step_"].specs
# Too large to read in every step, or refused by a sharded one.
_LEFT_OUT = ("logits", "tokens", "bitmask", "vocab_bytes", "vocab_offsets", "draft_probs", "draft_logits")
_LAYOUT = ("cu_rows", "num_prompt_rows", "slots", "param_slots")
_BY_REQUEST = (
    *_LAYOUT,
    *READ_WITHOUT_ROWS,
    *(name for name in _SPECS if name not in (*_LEFT_OUT, *_LAYOUT, *READ_WITHOUT_ROWS)),
)
_COUNTS = {name: count for each in PROCESSORS for name, count in each.counted} | {"stop_bytes": "stop_lengths"}
_MARKERS = ("start_marker", "end_marker", "forced_ending")
_DTYPES = (torch.float32, torch.float16, torch.bfloat16, torch.float64, torch.int32, torch.int64, torch.uint8)
# Two residues multiply within int64, and fp32 carries a digest exactly.
_PRIME, _DIGESTS = 2_038_074_743, 2**24

# Each tensor's digest includes those before it, so only the first is to be believed.
_PLAIN = ("top_n", "processed_logprobs", "k", "max_top_k")
DIGESTED = ("the shard's dtype", *_PLAIN, *_BY_REQUEST, "vocab_offsets", "some tensor's shape or dtype")


def digests_of(shard: Tensor, step: Args) -> Tensor:
    """fp32, in the order of `DIGESTED`. An absent argument has -1."""

    def filled(value: int | None) -> Tensor:
        return shard.new_full((), -1 if value is None else value % _DIGESTS, dtype=torch.int64)

    read, absent = _read_by_each_request(step), filled(None)
    columns = _mixed(torch.cat(list(read.values()), 1)).sum(0).cumsum(0)
    ends = itertools.accumulate(each.shape[1] for each in read.values())
    sums = {name: columns[end - 1] for name, end in zip(read, ends, strict=True)}
    if step["vocab_offsets"] is not None:
        sums["vocab_offsets"] = step["vocab_offsets"].sum()
    sums[DIGESTED[0]], sums[DIGESTED[-1]] = filled(_DTYPES.index(shard.dtype)), filled(_shapes_and_dtypes(step))
    sums |= {name: filled(step[name]) for name in _PLAIN if step[name] is not None}
    return (torch.stack([sums.get(name, absent) for name in DIGESTED]) % _DIGESTS).float()


def _mixed(values: Tensor) -> Tensor:
    """Each entry becomes a residue that depends on its value and its place."""
    rows, columns = (torch.arange(size, device=values.device) for size in values.shape)
    mixed = (values % _PRIME + rows[:, None] * 1_299_709_003 + columns * 982_451_653) % _PRIME
    mixed = (mixed * mixed + 715_225_739) % _PRIME
    return (mixed ^ (mixed >> 13)) * mixed % _PRIME


def _shapes_and_dtypes(step: Args) -> int:
    numbers = []
    for name in _SPECS:
        if (tensor := step.get(name)) is not None:
            numbers += [_DTYPES.index(tensor.dtype) if tensor.dtype in _DTYPES else -1, *tensor.shape]
    return sum((place + 1) * number for place, number in enumerate(numbers))


def _read_by_each_request(step: Args) -> dict[str, Tensor]:
    """For each given argument, [B, n] integers with 0 for padding. Wrong values are safe."""
    first = step["cu_rows"][:-1] + (0 if step["num_prompt_rows"] is None else step["num_prompt_rows"])
    num_rows = step["cu_rows"][1:] - first
    slotted = torch.ones_like(first, dtype=torch.bool)
    for name in ("slots", "param_slots"):
        slotted = slotted if step[name] is None else slotted & (step[name] >= 0)

    def own_rows(name: str) -> Tensor:
        table, slots = step[name], step.get({"S": "slots", "P": "param_slots"}.get(_SPECS[name].dims[0][0], ""))
        if step["flat_drafts"] and name in ("drafts", "parents"):
            slots = first[:, None] + torch.arange(1, step["k"] + 1, device=first.device)
        if slots is not None:
            table = table if len(table) else table.new_zeros(1, *table.shape[1:])
            table = table[slots.clamp(0, len(table) - 1)]
        bits: Tensor = table.float().view(torch.int32) if table.is_floating_point() else table
        return bits

    own = {name: own_rows(name) for name in _BY_REQUEST if step[name] is not None}
    own["cu_rows"] = own["cu_rows"][1:].long()
    own |= {name: own[name].where(used, 0) for name, used in _used_entries(own, num_rows).items()}
    own = {name: value[:, None] if value.dim() == 1 else value.flatten(1) for name, value in own.items()}
    slotted, live = slotted[:, None], (slotted & (num_rows > 0))[:, None]
    return {
        name: value if name in _LAYOUT else value.where(slotted if name in READ_WITHOUT_ROWS else live, 0)
        for name, value in own.items()
    }


def _used_entries(own: dict[str, Tensor], num_rows: Tensor) -> dict[str, Tensor]:
    """Of the lists that can end in padding."""

    def before(name: str, counts: Tensor) -> Tensor:
        return torch.arange(own[name].shape[-1], device=counts.device) < counts[..., None]

    used = {name: before(name, own[count]) for name, count in _COUNTS.items() if count in own}
    used["drafts"] = before("drafts", num_rows - 1)
    if "mask_rows" in own:
        used["mask_rows"] = before("mask_rows", num_rows)
    if "parents" in own:
        used["parents"] = used["drafts"] & (own["drafts"] >= 0)
    if "word_offsets" in own:
        offsets = own["word_offsets"]
        if "num_words" in own:
            used["word_offsets"] = before("word_offsets", own["num_words"] + 1)
            offsets = offsets.where(used["word_offsets"], 0)
        used["word_tokens"] = before("word_tokens", offsets.amax(1))
    for name in _MARKERS:
        if name in own:
            ended = own[name] < 0
            used[name] = (ended.cumsum(1) <= ended) & (own["thinking_budget"] >= 0)[:, None]
    return used
