"""One launch finds the entry of each wanted id, and copies it, as bytes, from each of up to FIELDS fields."""

import torch
import triton.language as tl
from torch import Tensor

from torch_specops.csrc_npu.id_lists import WORDS, load_words, low_words
from torch_specops.triton_kernels.portable.fuse import fuse
from torch_specops.triton_kernels.portable.launch import Call, unspecialized
from torch_specops.triton_kernels.portable.ranking import first_of
from torch_specops.triton_kernels.portable.values import INT_MAX, load_long, row_of

# This Triton takes no tuples, so each field has parameters of its own.
FIELDS = 16
_BYTES = tl.constexpr(4096)
_SIGNED = (torch.int8, torch.int16, torch.int32, torch.int64)


def spec_info_filter(call: Call) -> None:
    batch, have_ids = len(call["keep_ids"]), call["have_ids"]
    call.set(batch=batch, entries=len(call["fields"][0] if have_ids is None else have_ids))
    call.scratch("sources", batch)
    call.scratch("nothing", 0, 0, dtype=torch.int8)
    moves = [
        (_as_bytes(field, kept[0].numel()), _as_bytes(kept, kept[0].numel()), -int(kept.dtype in _SIGNED))
        for field, kept in zip(call["fields"], call["kept_fields"], strict=True)
        if kept.numel()
    ]
    unused = [(call["nothing"], call["nothing"], 0)] * FIELDS
    for start in range(0, max(len(moves), 1), FIELDS):
        for place, move in enumerate((moves[start:] + unused)[:FIELDS]):
            call.set(**dict(zip(_names(place).values(), move, strict=True)))
        call.launch(filter_kernel, batch)


def _names(place: int) -> dict[str, str]:
    return {name: f"{name}{place}" for name in ("field", "kept", "filler")}


def _as_bytes(field: Tensor, width: int) -> Tensor:
    """One row of bytes for each entry; a view unless the entries themselves are strided."""
    rows = field.detach().reshape(len(field), width, 1)
    if width > 1 and rows.stride(1) != 1:
        rows = rows.contiguous()
    return rows.as_strided((len(field), width), (rows.stride(0), 1)).view(torch.int8)


@unspecialized
def find_entries_kernel(
    sources, ids, ids_format, batch, keep_ids, keep_ids_format, have_ids, have_ids_format, entries,
):  # fmt: skip
    """A program searches `have_ids` for one kept id, and stores the id and its entry, or -1 for both."""
    for position in range(tl.program_id(0), batch, tl.num_programs(0)):
        wanted = load_long(keep_ids, keep_ids_format, position)
        low, high = wanted.to(tl.int32), (wanted >> 32).to(tl.int32)
        source = tl.where((have_ids_format == 0) & (wanted >= 0) & (wanted < entries), low, -1)
        searchable = (wanted >= 0) & ((have_ids_format == 2) | ((have_ids_format == 1) & (wanted <= INT_MAX)))
        start = 0
        while searchable & (source < 0) & (start < entries):
            words = have_ids + start.to(tl.int64) * have_ids_format
            count = tl.minimum(entries - start, WORDS) * have_ids_format
            same = (load_words(words, count, WORDS) == low) & low_words(have_ids_format, WORDS)
            if have_ids_format == 2:
                same &= load_words(words + 1, count - 1, WORDS) == high
            lane = first_of(same)
            source = tl.where(lane < WORDS, start + lane // have_ids_format, -1)
            start += WORDS // have_ids_format
        tl.store(sources + position, source)
        id_words = row_of(ids, ids_format, position)
        tl.store(id_words, tl.where(source < 0, -1, low))
        if ids_format == 2:
            tl.store(id_words + 1, tl.where(source < 0, -1, high))


@unspecialized
def copy_entries_kernel(kept, kept_width, field, field_stride, filler, sources, batch):
    """A program copies one kept id's entry of one field as bytes, or writes `filler` if the id is missing."""
    lanes = tl.arange(0, _BYTES)
    for position in range(tl.program_id(0), batch, tl.num_programs(0)):
        source = tl.load(sources + position)
        for base in range(0, kept_width, _BYTES):
            count = tl.minimum(kept_width - base, _BYTES).to(tl.int32)
            present = lanes < tl.where(source >= 0, count, 0)
            entry = tl.load(row_of(field, field_stride, source) + base + lanes, present, other=filler.to(tl.int8))
            tl.store(row_of(kept, kept_width, position) + base + lanes, entry, lanes < count)


filter_kernel = fuse(
    "filter_kernel", find_entries_kernel, *((copy_entries_kernel, _names(place)) for place in range(FIELDS))
)
