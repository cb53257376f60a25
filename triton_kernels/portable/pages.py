"""Where a token's logit is edited: in the logits themselves, or in the copies of them that a GPU's step keeps."""

import triton
import triton.language as tl

from torch_specops.triton_kernels.portable.lanes import load_if
from torch_specops.triton_kernels.portable.values import row_of

# `pages` has a word for every PAGE tokens. If its top byte is full, the rest says where they were copied to.
PAGE = tl.constexpr(4)
COPIED = tl.constexpr(-(2**24))


@triton.jit
def page_in(words, num_pages):
    """The page that each word names, or -1."""
    page = words ^ COPIED
    return tl.where((page >= 0) & (page < num_pages), page, -1)


@triton.jit
def place_of(token, live, pages, pages_width, line, columns):
    """The token's column, one of `columns`; negative if it was not copied. `pages` is None outside the step."""
    if pages is not None:
        word = load_if(row_of(pages, pages_width, line) + token // PAGE, live)
        token = page_in(word, columns // PAGE) * PAGE + (token & (PAGE - 1))
    return token
