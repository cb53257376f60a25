"""A request's min-p, top-k and top-p. How the threshold is found depends on the chip."""

import triton
import triton.language as tl

from torch_specops.triton_kernels.portable.launch import Call
from torch_specops.triton_kernels.portable.plan import GREEDY_BELOW
from torch_specops.triton_kernels.portable.values import load_float, load_int


def any_filter(call: Call) -> bool:
    return any(call[name] is not None for name in ("top_k", "top_p", "min_p"))


@triton.jit
def filters_of(
    temperatures, temperatures_format, top_k, top_k_format, top_p, top_p_format, min_p, min_p_format, p, vocab
):
    """(whether its rows are cut at all, temperature, top_k or 0, top_p, min_p)."""
    temperature, count = load_float(temperatures, temperatures_format, p, 0.0), load_int(top_k, top_k_format, p)
    share, fraction = load_float(top_p, top_p_format, p, 1.0), load_float(min_p, min_p_format, p, 0.0)
    count = tl.where((count > 0) & (count < vocab), count, 0)
    is_filtered = (temperature >= GREEDY_BELOW) & ((count > 0) | (share < 1.0) | (fraction > 0.0))
    return is_filtered, temperature, count, share, fraction
