"""Where a token's logit is edited: in the logits themselves, or in the overrides that a GPU's step keeps."""

import triton
import triton.language as tl

from torch_specops.triton_kernels.portable.lanes import load_if
from torch_specops.triton_kernels.portable.values import row_of

# `token_counts` has a word for each quad of 4 tokens. If its top byte is full, the rest says where they were copied to.
QUAD = tl.constexpr(4)
COPIED = tl.constexpr(-(2**24))


@triton.jit
def quad_in(words, num_quads):
    """The quad of the overrides that each word names, or -1."""
    quad = words ^ COPIED
    return tl.where((quad >= 0) & (quad < num_quads), quad, -1)


@triton.jit
def place_of(token, live, token_counts, token_counts_width, line, columns):
    """The token's column, one of `columns`; negative if it was not copied. `token_counts` is None outside the step."""
    if token_counts is not None:
        word = load_if(row_of(token_counts, token_counts_width, line) + token // QUAD, live)
        token = quad_in(word, columns // QUAD) * QUAD + (token & (QUAD - 1))
    return token
