"""What `beam_candidates` writes. Each chip finds the best candidates with its own `ranking.py`."""

import triton
import triton.language as tl  # noqa: F401 (Triton's interpreter looks for it)

from torch_specops.triton_kernels.portable.lanes import LANES, lanes, store_if
from torch_specops.triton_kernels.portable.values import INF


@triton.jit
def store_candidates(
    scores, parents, token_ids, reason, stop_index, overshoot, columns, live, score, beam, token, why, index, extra
):
    store_if(scores + columns, score, live)
    store_if(parents + columns, beam, live)
    store_if(token_ids + columns, token, live)
    store_if(reason + columns, why, live)
    store_if(stop_index + columns, index, live)
    store_if(overshoot + columns, extra, live)


@triton.jit
def pad_candidates(scores, parents, token_ids, reason, stop_index, overshoot, first, width, going, ended):
    """A request's first W columns hold the candidates that go on, and the next W those that ended."""
    for base in range(going, 2 * width, LANES):
        columns = base + lanes()
        unused = (columns < width) | ((columns >= width + ended) & (columns < 2 * width))
        store_candidates(
            scores, parents, token_ids, reason, stop_index, overshoot, first + columns, unused, -INF, -1, -1, 0, -1, 0
        )
