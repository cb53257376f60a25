"""A request's temperature, min-p, top-k and top-p. How the threshold is found depends on the chip."""

import triton
import triton.language as tl

from torch_specops.triton_kernels.portable.launch import Call
from torch_specops.triton_kernels.portable.plan import GREEDY_BELOW, PARAM_ROW, planned
from torch_specops.triton_kernels.portable.values import load_float, load_int


def any_filter(call: Call) -> bool:
    return any(call[name] is not None for name in ("top_k", "top_p", "min_p"))


@triton.jit
def temperature_of(temperatures, temperatures_format, scaled_logits, plan, row):
    """(whether the row is greedy, what its logits are divided by)."""
    temperature = load_float(temperatures, temperatures_format, planned(plan, row, PARAM_ROW), 1.0)
    greedy = temperature < GREEDY_BELOW
    return greedy, tl.where(greedy | (scaled_logits != 0), 1.0, temperature)


@triton.jit
def filters_of(
    temperatures, temperatures_format, top_k, top_k_format, top_p, top_p_format, min_p, min_p_format, p, vocab
):
    """(whether its rows are filtered at all, temperature, top_k or 0, top_p, min_p)."""
    temperature, own_top_k = load_float(temperatures, temperatures_format, p, 0.0), load_int(top_k, top_k_format, p)
    own_top_p, own_min_p = load_float(top_p, top_p_format, p, 1.0), load_float(min_p, min_p_format, p, 0.0)
    own_top_k = tl.where((own_top_k > 0) & (own_top_k < vocab), own_top_k, 0)
    is_filtered = (temperature >= GREEDY_BELOW) & ((own_top_k > 0) | (own_top_p < 1.0) | (own_min_p > 0.0))
    return is_filtered, temperature, own_top_k, own_top_p, own_min_p
