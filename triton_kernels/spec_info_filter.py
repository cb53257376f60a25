"""One launch moves every field. Their addresses and layouts travel as kernel arguments, so nothing is copied to the
device and a captured graph holds them.
"""

import functools
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from torch_specops.triton_kernels.launches import GpuCall
from torch_specops.triton_kernels.portable.entries import tagged, untagged
from torch_specops.triton_kernels.portable.launch import Args, cdiv, own_work, unspecialized
from torch_specops.triton_kernels.portable.values import INT_MAX, load_long

# Units, or ids, that a program handles in one step.
_STEP = tl.constexpr(512)
# Kernel arguments are limited to 4 KiB.
_MAX_WORDS = 480
_FEWEST_RECORDS = 8
# Flags above the unit's width in a record's `kind`.
_SIGNED = tl.constexpr(16)
_BY_POSITION = tl.constexpr(32)
# A record's words, which its dimensions follow.
_SOURCE, _RESULT, _FIRST_PART, _ENTRY_STRIDE, _UNITS, _KIND, _HEADER_WORDS = map(tl.constexpr, range(7))


class _Field(NamedTuple):
    """A field's entries as `units` of up to 8 bytes. `dims` are (size, stride), innermost first, in bytes."""

    place: int
    """Among the fields; -1 for the ids."""
    entry_stride: int
    units: int
    kind: int
    dims: list[tuple[int, int]]


def spec_info_filter(call: GpuCall) -> None:
    keep_ids, have_ids = call["keep_ids"], call["have_ids"]
    if len(keep_ids) == 0:
        return
    call.set(batch=len(keep_ids), num_have=len(call["fields"][0] if have_ids is None else have_ids))
    pairs = enumerate(zip(call["fields"], call["kept_fields"], strict=True))
    # The ids are one more field, taken from keep_ids by position.
    fields = [_describe(-1, keep_ids, call["ids"], _BY_POSITION.value)]
    fields += [_describe(place, source, result) for place, (source, result) in pairs if result.numel()]
    rank = max(len(field.dims) for field in fields)
    limit = _MAX_WORDS // (_HEADER_WORDS.value + 2 * rank - 1)
    for start in range(0, len(fields), limit):
        layouts, parts = _layouts(fields[start : start + limit], rank)
        call.set(parts=parts)
        call.compute("records", functools.partial(_records, layouts, limit))
        call.launch(filter_kernel, len(keep_ids), call.splits_for(len(keep_ids), parts), warps=4)


def _describe(place: int, source: Tensor, result: Tensor, flags: int = 0) -> _Field:
    item = source.element_size()
    dims = [(item, 1)]
    for size, stride in zip(source.shape[:0:-1], source.stride()[:0:-1], strict=True):
        inner_size, inner_stride = dims[-1]
        if stride * item == inner_size * inner_stride:
            dims[-1] = (inner_size * size, inner_stride)
        elif size > 1:
            dims.append((size, stride * item))
    (run, _), *outer = dims
    entry_stride = source.stride(0) * item
    bits = 8 | run | entry_stride | source.data_ptr() | result.data_ptr()
    for _, stride in outer:
        bits |= stride
    unit = bits & -bits
    dims = outer if run == unit and outer else [(run // unit, unit), *outer]
    if source.dtype in (torch.int8, torch.int16, torch.int32, torch.int64):
        flags |= _SIGNED.value
    count = result.nbytes // result.shape[0] // unit
    return _Field(place, entry_stride, count, unit | flags, dims)


def _layouts(fields: list[_Field], rank: int) -> tuple[dict[int, tuple[int, ...]], int]:
    """Each field's record without its two addresses, and how many parts of _STEP units they have in all."""
    layouts, parts = {}, 0
    for field in fields:
        words = [parts, field.entry_stride, field.units, field.kind]
        for size, stride in field.dims + [(1, 0)] * (rank - len(field.dims)):
            words += stride, size
        layouts[field.place] = tuple(map(tagged, words[:-1]))
        parts += cdiv(field.units, _STEP.value)
    return layouts, parts


def _records(layouts: dict[int, tuple[int, ...]], limit: int, args: Args) -> tuple[tuple[int, ...], ...]:
    sources, results = [*args["fields"], args["keep_ids"]], [*args["kept_fields"], args["ids"]]
    records = [(tagged(sources[i].data_ptr()), tagged(results[i].data_ptr()), *layout) for i, layout in layouts.items()]
    # Repeating the last record keeps the number of compiled kernels small.
    padded = min(max(1 << (len(records) - 1).bit_length(), _FEWEST_RECORDS), limit)
    return (*records, *records[-1:] * (padded - len(records)))


@triton.jit
def _find(wanted, have_ids, have_ids_format, num_have):
    """The first entry with this id, or INT_MAX."""
    found = tl.cast(INT_MAX, tl.int32)
    if have_ids_format != 0:
        for base in range(0, num_have, _STEP):
            entries = base + tl.arange(0, _STEP)
            ids = load_long(have_ids, have_ids_format, entries, entries < num_have, -1)
            found = tl.minimum(found, tl.min(tl.where(ids == wanted, entries, INT_MAX), 0))
    elif wanted < num_have:
        found = wanted.to(tl.int32)
    return tl.where(wanted >= 0, found, INT_MAX)


@triton.jit
def _move(sources, results, live, present, fill, UNIT: tl.constexpr):
    values = tl.load(sources.to(tl.pointer_type(UNIT)), mask=present)
    tl.store(results.to(tl.pointer_type(UNIT)), tl.where(present, values, fill.to(UNIT)), mask=live)


@unspecialized
def filter_kernel(records, parts, keep_ids, keep_ids_format, batch, have_ids, have_ids_format, num_have, splits):
    """A program finds the entry of one kept id, and copies every `splits`-th part of the fields from it.

    A part is up to `_STEP` units of one field. If the id is missing, signed integers get -1 and all else 0.
    """
    first_position, position_step, split = own_work(splits)
    for position in range(first_position, batch, position_step):
        found = _find(load_long(keep_ids, keep_ids_format, position), have_ids, have_ids_format, num_have)
        for part in range(split, parts, splits):
            record = records[0]
            for index in tl.static_range(1, len(records)):
                if part >= untagged(records[index][_FIRST_PART]):
                    record = records[index]
            count, kind = untagged(record[_UNITS]), untagged(record[_KIND])
            units = (part - untagged(record[_FIRST_PART])) * _STEP + tl.arange(0, _STEP)
            entry = tl.where(kind & _BY_POSITION != 0, position, found)
            sources, outer = untagged(record[_SOURCE]) + entry * untagged(record[_ENTRY_STRIDE]) + 0 * units, units
            for word in tl.static_range(_HEADER_WORDS, len(record) - 1, 2):
                size = untagged(record[word + 1])
                sources += outer % size * untagged(record[word])
                outer //= size
            sources += outer * untagged(record[len(record) - 1])
            width = kind & (_SIGNED - 1)
            results = untagged(record[_RESULT]) + (position * count + units) * width
            live, present = units < count, units < tl.where(found == INT_MAX, 0, count)
            fill = tl.where(kind & _SIGNED != 0, -1, 0)
            if width == 8:
                _move(sources, results, live, present, fill, tl.int64)
            elif width == 4:
                _move(sources, results, live, present, fill, tl.int32)
            elif width == 2:
                _move(sources, results, live, present, fill, tl.int16)
            else:
                _move(sources, results, live, present, fill, tl.int8)
