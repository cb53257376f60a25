import triton.language as tl

from torch_specops.triton_kernels.portable.grammar_reject_drafts import mask_allows
from torch_specops.triton_kernels.portable.lanes import LANES, any_lane, lanes, store_if
from torch_specops.triton_kernels.portable.launch import Call, unspecialized
from torch_specops.triton_kernels.portable.values import load_int, load_long, row_of


def grammar_prune_drafts(call: Call) -> None:
    batch, k = call["drafts"].shape
    call.set(batch=batch, k=k)
    call.launch(grammar_prune_drafts_kernel, batch)


@unspecialized
def grammar_prune_drafts_kernel(
    pruned, batch, k,
    drafts, drafts_format, drafts_stride, grammar_drafts, grammar_drafts_format, grammar_drafts_stride,
    parents, parents_format, parents_stride,
    bitmask, bitmask_stride, bitmask_stride1, bitmask_len, bitmask_width, mask_starts, mask_starts_format,
):  # fmt: skip
    """A program takes a request. Each lane climbs from one draft to the root, and tests every draft on the way."""
    for request in range(tl.program_id(0), batch, tl.num_programs(0)):
        start = load_int(mask_starts, mask_starts_format, request)
        own, fed = row_of(drafts, drafts_stride, request), row_of(grammar_drafts, grammar_drafts_stride, request)
        for base in range(0, k, LANES):
            i = base + lanes()
            kept = tl.maximum(load_int(own, drafts_format, i, i < k, -1), -1)
            node = tl.where((kept >= 0) & (start >= 0), i, -1)
            climbing = any_lane(node >= 0)
            while climbing:
                live = node >= 0
                draft = load_long(own, drafts_format, node, live, -1)
                parent = load_int(row_of(parents, parents_stride, request), parents_format, node, live, node - 1)
                real = live & (draft == load_long(fed, grammar_drafts_format, node, live))
                real = real & (parent >= -1) & (parent < node) & (parent + 1 < bitmask_len - start)
                allowed = mask_allows(
                    bitmask, bitmask_stride, bitmask_stride1, bitmask_width, start + parent + 1, draft, real
                )
                kept = tl.where(live, tl.where(allowed, kept, -1), kept)
                node = tl.where(allowed, parent, -1)
                climbing = any_lane(node >= 0)
            store_if(row_of(pruned, k, request) + i, kept, i < k)
