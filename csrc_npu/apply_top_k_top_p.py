import triton
import triton.language as tl

from torch_specops.csrc_npu.tiles import TILE, load_tile, row_mass, row_max, status_of, store_tile, sum_of
from torch_specops.triton_kernels.portable.filtering import filters_of
from torch_specops.triton_kernels.portable.launch import Call, unspecialized
from torch_specops.triton_kernels.portable.plan import DEPTH, PARAM_ROW, plan_rows, planned
from torch_specops.triton_kernels.portable.values import INF, LOWEST_FINITE, order_key, row_of, value_of_key


def apply_top_k_top_p_(call: Call) -> None:
    plan_rows(call, "temperature")
    call.launch(filter_rows_kernel, call["num_rows"], writes=("logits",))


@triton.jit
def _midpoint(low, high):
    """A float in [low, high) with as many floats on either side."""
    return value_of_key(((order_key(low).to(tl.int64) + order_key(high)) >> 1).to(tl.int32))


@triton.jit
def _lowest_kept(row, vocab, low, top, temperature, limit, by_mass: tl.constexpr):
    """The lowest logit from `low` up whose larger logits have a count, or a mass, below `limit`."""
    high, passes = top, 0
    # Each pass moves a bound past the pivot and on to a logit of the row, so few rows need all 32.
    while (low < high) & (passes < 32):
        pivot = _midpoint(low, high)
        larger, below, above = 0.0, low, high
        for base in range(0, vocab, TILE):
            values = load_tile(row, base, vocab)
            over = values > pivot
            if by_mass:
                larger += sum_of(tl.where(over, tl.exp((values - top) / temperature), 0.0))
            else:
                larger += sum_of(tl.where(over, 1.0, 0.0))
            below = tl.maximum(below, tl.max(tl.where(over, -INF, values), 0))
            above = tl.minimum(above, tl.min(tl.where(over, values, INF), 0))
        low, high = tl.where(larger < limit, low, above), tl.where(larger < limit, below, high)
        passes += 1
    return high


@triton.jit
def _lowest_by_min_p(row, vocab, top, temperature, min_p):
    floor, lowest = temperature * tl.log(min_p), top
    for base in range(0, vocab, TILE):
        values = load_tile(row, base, vocab)
        lowest = tl.minimum(lowest, tl.min(tl.where(values - top >= floor, values, INF), 0))
    return lowest


@unspecialized
def filter_rows_kernel(
    logits, logits_stride, num_rows, vocab, plan,
    temperature, temperature_format, top_k, top_k_format, top_p, top_p_format, min_p, min_p_format,
):  # fmt: skip
    """A program finds the lowest logit of one row that stays, by bisection on its bits, and bans all below it."""
    for row in range(tl.program_id(0), num_rows, tl.num_programs(0)):
        depth, p = planned(plan, row, DEPTH), planned(plan, row, PARAM_ROW)
        if depth >= 0:
            is_filtered, divisor, own_top_k, own_top_p, own_min_p = filters_of(
                temperature, temperature_format, top_k, top_k_format, top_p, top_p_format, min_p, min_p_format, p, vocab
            )
            own = row_of(logits, logits_stride, row)
            top = row_max(own, tl.where(is_filtered, vocab, 0))
            status = status_of(top)
            if status == 0:
                lowest = LOWEST_FINITE
                if own_min_p > 0:
                    lowest = _lowest_by_min_p(own, vocab, top, divisor, own_min_p)
                if own_top_k > 0:
                    lowest = _lowest_kept(own, vocab, lowest, top, divisor, own_top_k.to(tl.float32), False)
                if own_top_p < 1:
                    limit = own_top_p * row_mass(own, vocab, top, divisor, lowest)
                    lowest = _lowest_kept(own, vocab, lowest, top, divisor, limit, True)
                for base in range(0, vocab, TILE):
                    values = load_tile(own, base, vocab)
                    store_tile(own, base, vocab, tl.where(values >= lowest, values, -INF))
