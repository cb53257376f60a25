"""One launch finds the entry of each wanted id; then each field's entries are copied as bytes."""

import torch
import triton.language as tl
from torch import Tensor

from torch_specops.csrc_npu.id_lists import WORDS, load_words, low_words
from torch_specops.csrc_npu.tiles import first_of
from torch_specops.triton_kernels.portable.launch import Args, launch, unspecialized
from torch_specops.triton_kernels.portable.values import INT_MAX, load_long, row_of

_BYTES = tl.constexpr(16384)
_SIGNED = (torch.int8, torch.int16, torch.int32, torch.int64)


def spec_info_filter(args: Args, cores: int) -> None:
    batch = len(args["keep_ids"])
    entries = len(args["fields"][0] if args["have_ids"] is None else args["have_ids"])
    sources = args["keep_ids"].new_empty((batch,), dtype=torch.int32)
    launch(find_entries_kernel, min(batch, cores), args, sources=sources, batch=batch, entries=entries)
    for field, kept in zip(args["fields"], args["kept_fields"], strict=True):
        if kept.numel():
            width = kept.numel() // batch
            tensors = {"sources": sources, "field": _as_bytes(field, width), "kept": _as_bytes(kept, width)}
            sizes = {"batch": batch, "size": width * kept.element_size(), "filler": -int(kept.dtype in _SIGNED)}
            launch(copy_entries_kernel, min(batch, cores), tensors, **sizes)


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
def copy_entries_kernel(kept, field, field_stride, size, filler, sources, batch):
    lanes = tl.arange(0, _BYTES)
    for position in range(tl.program_id(0), batch, tl.num_programs(0)):
        source = tl.load(sources + position)
        for base in range(0, size, _BYTES):
            count = tl.minimum(size - base, _BYTES).to(tl.int32)
            target = row_of(kept, size, position) + base + lanes
            if source >= 0:
                entry = tl.load(row_of(field, field_stride, source) + base + lanes, lanes < count)
                tl.store(target, entry, lanes < count)
            else:
                tl.store(target, tl.full((_BYTES,), filler, tl.int8), lanes < count)
