"""Reads and writes arguments whose presence and integer width are known only at run time (see `launch.py`).

A tensor's *format* is 0 if it is absent. Otherwise its low two bits count the pointer's units in one element, which is
2 for int64 and else 1, and the others count the elements skipped between two, so a dense tensor has 1 or 2.

Each load takes scalars or lanes, touches no memory where it is not `live`, and gives `other` there and for an absent
tensor. For a row of a table, pass `row_of(table, table_stride, row)` as the pointer.
"""

import triton
import triton.language as tl

from torch_specops.triton_kernels.portable.lanes import ASCEND, load_if, store_if

INT_MAX = tl.constexpr(2**31 - 1)
INF = tl.constexpr(float("inf"))
LOWEST_FINITE = tl.constexpr(-3.4028234663852886e38)
# Triton's interpreter converts bf16 wrongly, and on a GPU the shifts cost no more than the conversion.
_BF16_BY_BITS = tl.constexpr(not ASCEND)


@triton.jit
def clamp(value, low, high):
    """`low` wins if the range is empty."""
    return tl.maximum(tl.minimum(value, high), low)


@triton.jit
def row_of(table, stride, row):
    return table + tl.cast(row, tl.int64) * stride


@triton.jit
def entry_of(table, stride, stride1, row, column):
    return row_of(row_of(table, stride, row), stride1, column)


@triton.jit
def _is_wide(format):
    return (format & 3) == 2


@triton.jit
def _element(pointer, format, index):
    # On Ascend every last dimension is dense.
    units = format if ASCEND else tl.cast((format >> 2) + 1, tl.int64) * (format & 3)
    return pointer + tl.cast(index, tl.int64) * units


@triton.jit
def load_long(words, format, index, live=True, other=0):
    """The whole value, as int64."""
    live, wide = (format != 0) & live, _is_wide(format)
    pointer = _element(words, format, index)
    low = load_if(pointer, live).to(tl.int64)
    high = load_if(pointer + 1, live & wide).to(tl.int64)
    value = tl.where(wide, (high << 32) + tl.where(low < 0, low + 2**32, low), low)
    return tl.where(live, value, other)


@triton.jit
def load_int(words, format, index, live=True, other=0):
    """The value as int32, saturated."""
    return clamp(load_long(words, format, index, live, other), -INT_MAX, INT_MAX).to(tl.int32)


@triton.jit
def load_token(words, format, index, live=True):
    """A history token, which fits int32, in one load; 0 where not `live`."""
    return load_if(_element(words, format, index), (format != 0) & live)


@triton.jit
def load_count(words, format, index, limit):
    """A count or length, forced into 0..limit. An absent tensor gives the limit."""
    return clamp(load_long(words, format, index, True, limit), 0, limit).to(tl.int32)


@triton.jit
def store_int(words, format, index, value, live):
    """Write an int32 value in the tensor's own width."""
    pointer = _element(words, format, index)
    store_if(pointer, value, live)
    store_if(pointer + 1, value >> 31, live & _is_wide(format))


@triton.jit
def load_float(values, format, index, other):
    """An optional per-request parameter, as fp32."""
    return tl.where(format != 0, to_float(load_if(_element(values, format, index), format != 0)), other)


@triton.jit
def to_float(value):
    if _BF16_BY_BITS & value.dtype.is_bf16():
        result = (value.to(tl.int16, bitcast=True).to(tl.int32) << 16).to(tl.float32, bitcast=True)
    else:
        result = value.to(tl.float32)
    return result


@triton.jit
def quotient(dividend, divisor):
    """Correctly rounded, which a GPU's plain division is not."""
    if ASCEND:
        result = dividend / divisor
    else:
        result = tl.div_rn(dividend, divisor)
    return result


@triton.jit
def highest_masked(pointer):
    """A logit at or below this is masked: `finfo.min`, where an fp32 row may have been bf16 when it was masked."""
    if pointer.dtype.element_ty.is_fp16():
        # The step's edits are not rounded, so this is whatever would round to it.
        value = tl.cast(-65488.0, tl.float32)
    else:
        value = tl.cast(-3.3895313892515355e38, tl.float32)
    return value


@triton.jit
def rounded_for(pointer, value):
    """An fp32 value in the pointer's dtype, rounded to nearest even."""
    if _BF16_BY_BITS & pointer.dtype.element_ty.is_bf16():
        bits = value.to(tl.int32, bitcast=True)
        upper = tl.where(value == value, (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16, 0x7FC0)
        result = upper.to(tl.int16).to(tl.bfloat16, bitcast=True)
    else:
        result = value.to(pointer.dtype.element_ty)
    return result


@triton.jit
def minus_infinity(pointer):
    return rounded_for(pointer, tl.cast(-INF, tl.float32))


@triton.jit
def order_key(value):
    """An int32 that orders as the fp32 value does. Both zeros give 0, and low bits that are zero stay zero."""
    bits = value.to(tl.int32, bitcast=True)
    return tl.where(bits < 0, -(bits & INT_MAX), bits)


@triton.jit
def value_of_key(key):
    return tl.where(key < 0, -key | ~INT_MAX, key).to(tl.float32, bitcast=True)


@triton.jit
def not_a_number():
    return tl.cast(0x7FC00000, tl.int32).to(tl.float32, bitcast=True)
