import triton.language as tl

from torch_specops.triton_kernels.portable.lanes import ASCEND
from torch_specops.triton_kernels.portable.launch import Call, cdiv, unspecialized
from torch_specops.triton_kernels.portable.values import INF, load_float, row_of, to_float

_BOUNDS, _TOKENS = tl.constexpr(16), tl.constexpr(512)


def weigh_above(call: Call) -> None:
    call.launch(weigh_above_kernel, call["num_rows"] * cdiv(call["bounds"].shape[1], _BOUNDS.value), warps=8)


@unspecialized
def weigh_above_kernel(
    weights, logits, logits_stride, logits_stride1, num_rows, vocab, bounds, bounds_stride, bounds_width,
    top, top_format, temperature, temperature_format,
):  # fmt: skip
    """A program compares each logit of a row with 16 of its bounds, and sums the count or the weight above each."""
    for item in range(tl.program_id(0), num_rows * tl.cdiv(bounds_width, _BOUNDS), tl.num_programs(0)):
        row, places = item % num_rows, item // num_rows * _BOUNDS + tl.arange(0, _BOUNDS)
        own = tl.load(row_of(bounds, bounds_stride, row) + places, mask=places < bounds_width, other=INF)
        sums = tl.zeros((_BOUNDS,), tl.float32)
        if tl.min(own, 0) < INF:
            highest = load_float(top, top_format, row, 0.0)
            divisor = load_float(temperature, temperature_format, row, 0.0)
            for base in range(0, vocab, _TOKENS):
                tokens = base + tl.arange(0, _TOKENS)
                columns = tokens if ASCEND else tokens.to(tl.int64) * logits_stride1
                values = to_float(tl.load(row_of(logits, logits_stride, row) + columns, tokens < vocab, other=-INF))
                measures = tl.full((_TOKENS,), 1.0, tl.float32)
                if divisor != 0:
                    measures = tl.exp((values - highest) / divisor)
                sums += tl.sum(tl.where(values[None, :] > own[:, None], measures[None, :], 0.0), 1)
        tl.store(row_of(weights, bounds_width, row) + places, sums, mask=places < bounds_width)
