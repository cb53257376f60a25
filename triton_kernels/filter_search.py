"""Finds a row's lowest surviving logit without sorting, in one program.

The block statistics give a floor below which nothing survives. The logits above it are copied out of the few blocks
that hold them, and a search over the bits of the threshold counts or weighs them. Every sum runs in a fixed order,
so a row's result is the same in any batch.
"""

import triton
import triton.language as tl

from torch_specops.triton_kernels.block_stats import SCAN, list_blocks, listed_blocks, row_totals, scan_stats, weight
from torch_specops.triton_kernels.edits import GROUP
from torch_specops.triton_kernels.portable.values import (
    INF,
    LOWEST_FINITE,
    minus_infinity,
    order_key,
    rounded_for,
    value_of_key,
)
from torch_specops.triton_kernels.tiles import BLOCK, TILE_BLOCKS, EditedRow, Row, count_of, has_edits, load_blocks

# Half a tile, since each copied logit needs an address of its own.
_GATHERED_BLOCKS = tl.constexpr(8)
# The blocks with the highest maxima, whose tokens tighten the floor of top-p.
_SAMPLED_BLOCKS = tl.constexpr(16)
_LN_2 = tl.constexpr(0.6931471805599453)


@triton.jit
def lowest_with_weight(log_weight, top, temperature):
    """The lowest finite fp32 logit whose weight is at least exp(log_weight)."""
    drop = log_weight * temperature
    value = tl.maximum(top + drop, LOWEST_FINITE)
    # With a large top and a small temperature, the rounding of that sum alone can admit a wrong token.
    return value_of_key(order_key(value) + (value - top < drop).to(tl.int32))


@triton.jit
def nucleus_floor(stats, num_blocks, top, temperature, spare_mass):
    """A logit such that all lower ones together weigh at most `spare_mass`.

    A block's tokens that are lighter than w weigh at most 256 w, and at most the whole block.
    """
    # The largest exponent for which w = 2**-exponent is too heavy, found bit by bit.
    exponent = tl.cast(0, tl.int32)
    for bit in range(6):
        tried = exponent + (32 >> bit)
        bound = tl.cast(0.0, tl.float32)
        for base in range(0, num_blocks, SCAN):
            _, maxima, masses = scan_stats(stats, num_blocks, base)
            whole = masses * weight(maxima, top, temperature)
            bound += tl.sum(tl.minimum(whole, tl.exp2(-tried.to(tl.float32)) * BLOCK), 0)
        exponent = tl.where(bound > spare_mass, tried, exponent)
    return lowest_with_weight(-_LN_2 * (exponent + 1).to(tl.float32), top, temperature)


@triton.jit
def _gather(candidates, capacity, block_list, stats, row, floor, block_floor, ALIGNED: tl.constexpr):
    """Copy the logits from `floor` up, but only the maximum of a block that lies below `block_floor`.

    Returns their number padded to whole groups; over `capacity` if there are too many.
    """
    num_blocks = count_of(row.size, BLOCK)
    listed = list_blocks(block_list, stats, num_blocks, block_floor)
    done, count = tl.cast(0, tl.int32), tl.cast(0, tl.int32)
    if floor < block_floor:
        for base in range(0, num_blocks, SCAN):
            _, maxima, _ = scan_stats(stats, num_blocks, base)
            alone = ((maxima >= floor) & (maxima < block_floor)).to(tl.int32)
            tl.store(candidates + count + tl.cumsum(alone, 0) - 1, rounded_for(candidates, maxima), mask=alone != 0)
            count += tl.sum(alone, 0)
    while (done < listed) & (count <= capacity):
        values = load_blocks(row, listed_blocks(block_list, listed, num_blocks, done, _GATHERED_BLOCKS), ALIGNED)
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
def _copies_as(row, candidates, count):
    """The candidates as a row of the same type as `row`. The step's are fp32, which their lack of edits tells."""
    if not has_edits(row):
        copies = Row(candidates, tl.cast(1, tl.int64), count)
    else:
        pointer = candidates.to(tl.int64).to(row.pointer.dtype)
        copies = EditedRow(pointer, tl.cast(1, tl.int64), count, tl.cast(0, tl.int64))
    return copies


@triton.jit
def _groups_from(row, block, BLOCKS: tl.constexpr, ALIGNED: tl.constexpr):
    """[groups, GROUP], so that a sum over the last axis stays inside a thread."""
    blocks = block + tl.arange(0, BLOCKS)
    if not has_edits(row):
        values = load_blocks(row, blocks, ALIGNED)
    elif row.edits == 0:
        values = load_blocks(
            Row(row.pointer.to(tl.int64).to(tl.pointer_type(tl.float32)), 1, row.size), blocks, ALIGNED
        )
    else:
        values = load_blocks(row, blocks, ALIGNED)
    return tl.reshape(values, (BLOCKS * BLOCK // GROUP, GROUP))


@triton.jit
def _mass_from(floor, row, top, temperature, ALIGNED: tl.constexpr):
    masses = tl.zeros((TILE_BLOCKS * BLOCK // GROUP,), tl.float32)
    for block in range(0, count_of(row.size, BLOCK), TILE_BLOCKS):
        loaded = _groups_from(row, block, TILE_BLOCKS, ALIGNED)
        masses += tl.sum(tl.where(loaded >= floor, weight(loaded, top, temperature), 0.0), 1)
    return tl.sum(masses, 0)


@triton.jit
def _highest_reaching(
    goal, by_mass, floor, row, top, temperature, spare_bits, BLOCKS: tl.constexpr, ALIGNED: tl.constexpr
):
    """The highest t in [floor, top] such that the row's values from t up reach `goal`, in number or in weight.

    If none does, the result acts as `floor` does. Each pass settles two bits; the low spare_bits of all values are 0.
    """
    low = (order_key(floor).to(tl.int64) + ((1 << spare_bits) - 1)) >> spare_bits
    high = order_key(top).to(tl.int64) >> spare_bits
    while low < high:
        quarter = (high - low + 4) >> 2
        first = value_of_key(((low + quarter) << spare_bits).to(tl.int32))
        second = value_of_key((tl.minimum(low + 2 * quarter, high) << spare_bits).to(tl.int32))
        third = value_of_key((tl.minimum(low + 3 * quarter, high) << spare_bits).to(tl.int32))
        from_first = tl.zeros((BLOCKS * BLOCK // GROUP,), tl.float32)
        from_second, from_third = from_first, from_first
        for block in range(0, count_of(row.size, BLOCK), BLOCKS):
            loaded = _groups_from(row, block, BLOCKS, ALIGNED)
            measure = tl.where(by_mass, weight(loaded, top, temperature), 1.0)
            from_first += tl.sum(tl.where(loaded >= first, measure, 0.0), 1)
            from_second += tl.sum(tl.where(loaded >= second, measure, 0.0), 1)
            from_third += tl.sum(tl.where(loaded >= third, measure, 0.0), 1)
        reached = (tl.sum(from_first, 0) >= goal).to(tl.int32)
        reached += (tl.sum(from_second, 0) >= goal).to(tl.int32) + (tl.sum(from_third, 0) >= goal).to(tl.int32)
        low = tl.minimum(low + reached * quarter, high)
        high = tl.minimum(low + quarter - 1, high)
    return value_of_key((low << spare_bits).to(tl.int32))


@triton.jit
def lowest_kept(
    row, stats, block_list, candidates, capacity, temperature, top_k, top_p, min_p,
    spare_bits, ALIGNED: tl.constexpr,
):  # fmt: skip
    """-inf for a row that has no softmax."""
    num_blocks = count_of(row.size, BLOCK)
    top, total, status = row_totals(stats, num_blocks, temperature)
    lowest = lowest_with_weight(tl.log(tl.where(min_p > 0.0, tl.minimum(min_p, 1.0), 0.0)), top, temperature)
    if (status == 0) & ((top_k > 0) | (top_p < 1.0)):
        renormalised = (top_k > 0) | (min_p > 0.0)
        if not renormalised:
            lowest = nucleus_floor(stats, num_blocks, top, temperature, (1.0 - top_p) * total)
        wanted, block_floor = tl.where(top_k > 0, top_k, _SAMPLED_BLOCKS), lowest
        if (wanted <= num_blocks) & ((top_k > 0) | ~renormalised):
            maxima = Row(stats, 1, num_blocks)
            block_floor = _highest_reaching(
                wanted.to(tl.float32), False, lowest, maxima, top, temperature, spare_bits, SCAN // BLOCK, False
            )
        # The k-th largest logit is at least the k-th largest of the blocks' maxima.
        lowest = tl.where(top_k > 0, block_floor, lowest)
        # Stage 0 is top-k, and stage 2 is top-p. Stage 1 is top-p on part of the row, which gives a lower bound:
        # a real row has a token above `nucleus_floor` in most blocks, and one above that bound in few.
        first_stage = tl.where(top_k > 0, 0, tl.where(block_floor > lowest, 1, 2))
        searched = _copies_as(row, candidates, num_blocks)
        for stage in range(first_stage, tl.where(top_p < 1.0, 3, 1), tl.where(top_k > 0, 2, 1)):
            if (stage == 0) | (top_k == 0):
                block_floor = tl.where(stage == 1, block_floor, lowest)
                count = _gather(candidates, capacity, block_list, stats, row, lowest, block_floor, ALIGNED)
                searched = _copies_as(row, candidates, tl.minimum(count, capacity))
                if (count > capacity) & (stage != 1):
                    searched = row
            if (stage == 2) & renormalised:
                total = _mass_from(lowest, searched, top, temperature, ALIGNED)
            goal = tl.where(stage == 0, top_k.to(tl.float32), top_p * total)
            lowest = _highest_reaching(
                goal, stage > 0, lowest, searched, top, temperature, spare_bits, TILE_BLOCKS, ALIGNED
            )
    return tl.where(status == 0, lowest, -INF)
