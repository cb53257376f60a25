"""One launch. Each program looks through its share of a row for a *witness*: a token that is neither banned nor a
stop id. It ends at the first, which without a grammar is the first it reads, and then bans the stop ids.

Several programs may do that at once. They write the same -inf, and a stop id is no witness before or after, so the
order does not matter.
"""

import triton
import triton.language as tl

from torch_specops.triton_kernels.grid import cdiv, launch_split, own_work, splits_for
from torch_specops.triton_kernels.portable.batch import locate_row, slot_of
from torch_specops.triton_kernels.portable.launch import Args, unspecialized
from torch_specops.triton_kernels.portable.stop import tokens_until
from torch_specops.triton_kernels.portable.values import (
    INT_MAX,
    highest_masked,
    load_count,
    load_int,
    load_long,
    row_of,
)
from torch_specops.triton_kernels.tiles import (
    BLOCK,
    count_of,
    is_aligned,
    load_tokens,
    minus_infinity,
    row_sizes,
    tokens_of,
)

# Less than a tile, because most programs read one probe and no more.
_PROBE_BLOCKS = tl.constexpr(4)
_IDS = tl.constexpr(128)


def apply_min_tokens_(args: Args) -> None:
    sizes = row_sizes(args)
    num_rows = sizes["num_rows"] if sizes["batch"] else 0
    num_params, width = args["stop_ids"].shape
    launch_split(
        apply_min_tokens_kernel,
        num_rows,
        splits_for(num_rows, cdiv(sizes["vocab"], _PROBE_BLOCKS.value * BLOCK.value), share=4),
        args,
        registers=80,
        **sizes,
        num_params=num_params,
        width=width,
        ALIGNED=is_aligned(args["logits"]),
    )


@triton.jit
def _is_listed(token, ids, ids_step, count):
    found = tl.cast(0, tl.int32)
    for base in range(0, count, _IDS):
        columns = base + tl.arange(0, _IDS)
        found |= tl.max((load_int(ids, ids_step, columns, columns < count, -1) == token).to(tl.int32), 0)
    return found != 0


@triton.jit
def _has_witness(row, stride, vocab, ids, ids_step, count, split, splits, ALIGNED: tl.constexpr):
    probe, token = split, tl.cast(INT_MAX, tl.int32)
    while (token == INT_MAX) & (probe < count_of(vocab, _PROBE_BLOCKS * BLOCK)):
        tokens = tokens_of(probe * _PROBE_BLOCKS + tl.arange(0, _PROBE_BLOCKS))
        open_tokens = tl.where(load_tokens(row, stride, tokens, vocab, ALIGNED) <= highest_masked(row), INT_MAX, tokens)
        token = tl.min(open_tokens)
        while _is_listed(token, ids, ids_step, tl.where(token == INT_MAX, 0, count)):
            token = tl.min(tl.where(open_tokens > token, open_tokens, INT_MAX))
        probe += splits
    return token != INT_MAX


@unspecialized
def apply_min_tokens_kernel(
    logits, logits_stride, logits_stride1, num_rows, vocab,
    cu_rows, cu_rows_step, num_prompt_rows, num_prompt_rows_step, batch,
    num_generated, num_generated_step, min_tokens, min_tokens_step,
    stop_ids, stop_ids_step, stop_ids_stride, width, num_stop_ids, num_stop_ids_step,
    param_slots, param_slots_step, num_params, splits, ALIGNED: tl.constexpr,
):  # fmt: skip
    first_row, row_step, split = own_work(splits)
    for row in range(first_row, num_rows, row_step):
        request, j = locate_row(cu_rows, cu_rows_step, num_prompt_rows, num_prompt_rows_step, row, batch, num_rows)
        p = slot_of(param_slots, param_slots_step, request, num_params)
        if (j >= 0) & (p >= 0):
            missing = tokens_until(min_tokens, min_tokens_step, p, load_long(num_generated, num_generated_step, p))
            count = load_count(num_stop_ids, num_stop_ids_step, p, width)
            if (j < missing) & (count > 0):
                own, ids = row_of(logits, logits_stride, row), row_of(stop_ids, stop_ids_stride, p)
                if _has_witness(own, logits_stride1, vocab, ids, stop_ids_step, count, split, splits, ALIGNED):
                    for base in range(0, count, _IDS):
                        columns = base + tl.arange(0, _IDS)
                        token = load_int(ids, stop_ids_step, columns, columns < count, -1)
                        known = (token >= 0) & (token < vocab)
                        tl.store(row_of(own, logits_stride1, token), minus_infinity(logits), mask=known)
