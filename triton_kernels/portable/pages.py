"""Where a token's logit is edited: in the logits themselves, or in the copies of them that a GPU's step keeps."""

import triton
import triton.language as tl

from torch_specops.triton_kernels.portable.lanes import load_if
from torch_specops.triton_kernels.portable.values import row_of

PAGE = tl.constexpr(8)


@triton.jit
def place_of(token, live, pages, vocab, request):
    """The token's column. `pages` is None, or [B, V / PAGE]: where each run of PAGE tokens was copied to."""
    if pages is not None:
        page = load_if(row_of(pages, (vocab + (PAGE - 1)) // PAGE, request) + token // PAGE, live)
        token = tl.maximum(page, 0) * PAGE + token % PAGE
    return token
