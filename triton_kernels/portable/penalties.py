"""The penalties' arithmetic. How tokens are counted depends on the chip."""

import triton
import triton.language as tl

from torch_specops.triton_kernels.portable.launch import Call
from torch_specops.triton_kernels.portable.values import load_float, quotient


def any_penalty(call: Call) -> str | None:
    """The name of one that is given."""
    return next((name for name in ("repetition", "frequency", "presence") if call[name] is not None), None)


@triton.jit
def penalties_of(repetition, repetition_format, frequency, frequency_format, presence, presence_format, p):
    """A request's three penalties, and whether any of them is on."""
    own_repetition = load_float(repetition, repetition_format, p, 1.0)
    own_frequency = load_float(frequency, frequency_format, p, 0.0)
    own_presence = load_float(presence, presence_format, p, 0.0)
    on = (own_repetition != 1.0) | (own_frequency != 0.0) | (own_presence != 0.0)
    return own_repetition, own_frequency, own_presence, on


@triton.jit
def penalised(values, uses, repetition, frequency, presence):
    """Of tokens that the text holds. `uses` is how often the output does, in fp32."""
    # Divided before the comparison, or the step's dense pass spills registers on unaligned rows.
    divided = quotient(values, repetition)
    values = tl.where(values > 0, divided, values * repetition)
    return tl.where(uses > 0, values - frequency * uses - presence, values)
