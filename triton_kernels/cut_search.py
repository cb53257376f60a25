"""Finds a row's lowest surviving logit without sorting, in one program.

The row's summary gives a floor below which nothing survives. The logits above it are copied out of the few blocks
that hold them, and a search over the bits of the threshold counts or weighs them. Every sum runs in a fixed order,
so a row's result is the same in any batch.
"""

import triton
import triton.language as tl

from torch_specops.triton_kernels.portable.values import rounded_for
from torch_specops.triton_kernels.ranking import order_key, value_of_key
from torch_specops.triton_kernels.summary import SCAN, load_blocks, weight
from torch_specops.triton_kernels.tiles import (
    BLOCK,
    GROUP,
    TILE,
    count_of,
    groups_from,
    load_tokens,
    minus_infinity,
    tokens_of,
)

_LOWEST_FINITE = tl.constexpr(-3.4028234663852886e38)
# Half a tile, since each copied logit needs an address of its own.
_GATHERED_BLOCKS = tl.constexpr(8)
_LN_2 = tl.constexpr(0.6931471805599453)


@triton.jit
def lowest_with_weight(log_weight, top, heat):
    """The lowest finite fp32 logit whose weight is at least exp(log_weight)."""
    drop = log_weight * heat
    value = tl.maximum(top + drop, _LOWEST_FINITE)
    # With a large top and a small temperature, the rounding of that sum alone can admit a wrong token.
    return value_of_key(order_key(value) + (value - top < drop).to(tl.int32))


@triton.jit
def nucleus_floor(summary, num_blocks, top, heat, spare_mass):
    """A logit such that all lower ones together weigh at most `spare_mass`.

    A block's tokens that are lighter than w weigh at most 256 w, and at most the whole block.
    """
    # The largest exponent for which w = 2**-exponent is too heavy, found bit by bit.
    exponent = tl.cast(0, tl.int32)
    for bit in range(6):
        tried = exponent + (32 >> bit)
        bound = tl.cast(0.0, tl.float32)
        for base in range(0, num_blocks, SCAN):
            _, maxima, masses = load_blocks(summary, num_blocks, base)
            bound += tl.sum(tl.minimum(masses * weight(maxima, top, heat), BLOCK * tl.exp2(-tried.to(tl.float32))), 0)
        exponent = tl.where(bound > spare_mass, tried, exponent)
    return lowest_with_weight(-_LN_2 * (exponent + 1).to(tl.float32), top, heat)


@triton.jit
def gather_candidates(candidates, capacity, block_list, summary, row, stride, vocab, floor, ALIGNED: tl.constexpr):
    """Copy the logits from `floor` up, and return their number padded to whole groups; over `capacity` if too many."""
    num_blocks = count_of(vocab, BLOCK)
    listed = tl.cast(0, tl.int32)
    for base in range(0, num_blocks, SCAN):
        blocks, maxima, _ = load_blocks(summary, num_blocks, base)
        holds = (maxima >= floor).to(tl.int32)
        tl.store(block_list + listed + tl.cumsum(holds, 0) - 1, blocks, mask=(holds != 0) & (blocks < num_blocks))
        listed += tl.sum(holds, 0)
    tl.debug_barrier()
    done, count = tl.cast(0, tl.int32), tl.cast(0, tl.int32)
    while (done < tl.minimum(listed, num_blocks)) & (count <= capacity):
        places = done + tl.arange(0, _GATHERED_BLOCKS)
        chosen = tl.load(block_list + places, mask=places < tl.minimum(listed, num_blocks), other=num_blocks)
        values = load_tokens(row, stride, tokens_of(chosen), vocab, ALIGNED)
        kept = (values >= floor).to(tl.int32)
        in_block = tl.sum(kept, 1)
        slots = (count + tl.cumsum(in_block, 0) - in_block)[:, None] + tl.cumsum(kept, 1) - 1
        tl.store(candidates + slots, rounded_for(candidates, values), mask=(kept != 0) & (slots < capacity))
        count += tl.sum(in_block, 0)
        done += _GATHERED_BLOCKS
    padded, padding = count_of(count, GROUP) * GROUP, count + tl.arange(0, GROUP)
    tl.store(candidates + padding, minus_infinity(candidates), mask=padding < tl.minimum(padded, capacity))
    tl.debug_barrier()
    return padded


@triton.jit
def mass_from(floor, values, stride, count, top, heat, ALIGNED: tl.constexpr):
    masses = tl.zeros((TILE // GROUP,), tl.float32)
    for base in range(0, count, TILE):
        loaded = load_tokens(values, stride, groups_from(base, TILE), count, ALIGNED)
        masses += tl.sum(tl.where(loaded >= floor, weight(loaded, top, heat), 0.0), 1)
    return tl.sum(masses, 0)


@triton.jit
def highest_reaching(
    goal, by_mass, floor, values, stride, count, top, heat,
    SPARE_BITS: tl.constexpr, STEP: tl.constexpr, ALIGNED: tl.constexpr,
):  # fmt: skip
    """The highest t in [floor, top] such that the values from t up reach `goal`, in number or in weight.

    If none does, the result cuts as `floor` does. Each pass settles two bits; the low SPARE_BITS of all values are 0.
    """
    low = (order_key(floor).to(tl.int64) + (2**SPARE_BITS - 1)) >> SPARE_BITS
    high = order_key(top).to(tl.int64) >> SPARE_BITS
    while low < high:
        quarter = (high - low + 4) >> 2
        first = value_of_key(((low + quarter) << SPARE_BITS).to(tl.int32))
        second = value_of_key((tl.minimum(low + 2 * quarter, high) << SPARE_BITS).to(tl.int32))
        third = value_of_key((tl.minimum(low + 3 * quarter, high) << SPARE_BITS).to(tl.int32))
        from_first = tl.zeros((STEP // GROUP,), tl.float32)
        from_second, from_third = from_first, from_first
        for base in range(0, count, STEP):
            loaded = load_tokens(values, stride, groups_from(base, STEP), count, ALIGNED)
            measure = tl.where(by_mass, weight(loaded, top, heat), 1.0)
            from_first += tl.sum(tl.where(loaded >= first, measure, 0.0), 1)
            from_second += tl.sum(tl.where(loaded >= second, measure, 0.0), 1)
            from_third += tl.sum(tl.where(loaded >= third, measure, 0.0), 1)
        reached = (tl.sum(from_first, 0) >= goal).to(tl.int32)
        reached += (tl.sum(from_second, 0) >= goal).to(tl.int32) + (tl.sum(from_third, 0) >= goal).to(tl.int32)
        low = tl.minimum(low + reached * quarter, high)
        high = tl.minimum(low + quarter - 1, high)
    return value_of_key((low << SPARE_BITS).to(tl.int32))
