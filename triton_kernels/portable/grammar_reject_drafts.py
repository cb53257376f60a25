import triton
import triton.language as tl

from torch_specops.triton_kernels.portable.lanes import LANES, lane_min, lanes, load_if
from torch_specops.triton_kernels.portable.launch import Call, unspecialized
from torch_specops.triton_kernels.portable.values import entry_of, load_int, load_long, row_of


def grammar_reject_drafts(call: Call) -> None:
    batch, k = call["drafts"].shape
    call.set(batch=batch, k=k)
    call.launch(grammar_reject_drafts_kernel, batch)


@triton.jit
def mask_allows(bitmask, bitmask_stride, bitmask_stride1, bitmask_width, row, token, live):
    """False where not `live`, and for a token outside the mask."""
    live = live & (token >= 0) & ((token >> 5) < bitmask_width)
    word = load_if(entry_of(bitmask, bitmask_stride, bitmask_stride1, row, token >> 5), live)
    return ((word >> (token & 31).to(tl.int32)) & 1) != 0


@unspecialized
def grammar_reject_drafts_kernel(
    num_acceptable, batch, k,
    drafts, drafts_format, drafts_stride, grammar_drafts, grammar_drafts_format, grammar_drafts_stride,
    bitmask, bitmask_stride, bitmask_stride1, bitmask_len, bitmask_width, mask_starts, mask_starts_format,
):  # fmt: skip
    """A program tests one request's drafts against their masks, with a draft in each lane."""
    for request in range(tl.program_id(0), batch, tl.num_programs(0)):
        start = load_int(mask_starts, mask_starts_format, request)
        count, own_fed = k, row_of(grammar_drafts, grammar_drafts_stride, request)
        if start >= 0:
            for base in range(0, k, LANES):
                j = base + lanes()
                draft = load_long(row_of(drafts, drafts_stride, request), drafts_format, j, j < count, -1)
                fed = load_long(own_fed, grammar_drafts_format, j, j < count)
                real = (draft == fed) & (j < bitmask_len - start)
                allowed = mask_allows(bitmask, bitmask_stride, bitmask_stride1, bitmask_width, start + j, draft, real)
                count = tl.minimum(count, lane_min(tl.where(allowed, k, j)))
        tl.store(num_acceptable + request, count)
