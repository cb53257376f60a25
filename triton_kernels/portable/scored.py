"""Which row each entry of `token_logprobs` is scored on."""

import triton
import triton.language as tl

from torch_specops.triton_kernels.portable.plan import rows_of
from torch_specops.triton_kernels.portable.values import load_count, load_int, row_of


@triton.jit
def scored_entries(
    token_ids, token_ids_format, token_ids_stride, token_ids_width, num_tokens, num_tokens_format,
    path, path_format, path_stride, plan, vocab, request, columns,
):  # fmt: skip
    """(row, token) for each column; the token is -1 for padding."""
    first, end = rows_of(plan, request)
    counted = columns < load_count(num_tokens, num_tokens_format, request, token_ids_width)
    place = load_int(row_of(path, path_stride, request), path_format, columns, counted, columns)
    counted &= (place >= 0) & (place < end - first)
    token = load_int(row_of(token_ids, token_ids_stride, request), token_ids_format, columns, counted, -1)
    return first + place, tl.where(token < vocab, token, -1)
