import triton
import triton.language as tl

from torch_specops.triton_kernels.portable.launch import Call, cdiv, own_work, unspecialized
from torch_specops.triton_kernels.portable.plan import PARAM_ROW, plan_rows, planned
from torch_specops.triton_kernels.portable.stop import num_held_back
from torch_specops.triton_kernels.portable.values import INT_MAX, highest_masked, load_int, minus_infinity, row_of
from torch_specops.triton_kernels.tiles import BLOCK, count_of, load_blocks, logits_row, set_alignment, tokens_of

# Less than a tile, because most programs read one probe and no more.
_PROBE_BLOCKS = tl.constexpr(4)
_IDS = tl.constexpr(128)


def apply_min_tokens_(call: Call) -> None:
    plan_rows(call, "stop_ids")
    set_alignment(call, "logits")
    splits = call.splits_for(call["num_rows"], cdiv(call["vocab"], _PROBE_BLOCKS.value * BLOCK.value), share=4)
    call.launch(ban_stop_ids_kernel, call["num_rows"], splits, warps=4, registers=80)


@triton.jit
def _is_listed(token, ids, ids_format, count):
    found = tl.cast(0, tl.int32)
    for base in range(0, count, _IDS):
        columns = base + tl.arange(0, _IDS)
        found |= tl.max((load_int(ids, ids_format, columns, columns < count, -1) == token).to(tl.int32), 0)
    return found != 0


@triton.jit
def allows_other_token(row, blocks, ids, ids_format, count, ALIGNED: tl.constexpr):
    masked = load_blocks(row, blocks, ALIGNED) <= highest_masked(row.pointer)
    open_tokens = tl.where(masked, INT_MAX, tokens_of(blocks))
    token = tl.min(open_tokens)
    while _is_listed(token, ids, ids_format, tl.where(token == INT_MAX, 0, count)):
        token = tl.min(tl.where(open_tokens > token, open_tokens, INT_MAX))
    return token != INT_MAX


@unspecialized
def ban_stop_ids_kernel(
    logits, logits_stride, logits_stride1, num_rows, vocab, plan,
    num_generated, num_generated_format, min_tokens, min_tokens_format,
    stop_ids, stop_ids_format, stop_ids_stride, stop_ids_width, num_stop_ids, num_stop_ids_format,
    splits, ALIGNED: tl.constexpr,
):  # fmt: skip
    """A program reads its share of a row until it meets an unmasked token that is no stop id, then bans the stop ids.

    Several programs may do that at once. They write the same -inf, and none looks at stop ids, so any order serves.
    """
    first_row, row_step, split = own_work(splits)
    for index in range(first_row, num_rows, row_step):
        count = num_held_back(
            num_generated, num_generated_format, min_tokens, min_tokens_format, num_stop_ids, num_stop_ids_format,
            stop_ids_width, plan, index,
        )  # fmt: skip
        ids = row_of(stop_ids, stop_ids_stride, planned(plan, index, PARAM_ROW))
        probe, found = split, tl.cast(False, tl.int1)
        row = logits_row(logits, logits_stride, logits_stride1, vocab, None, index)
        while (count > 0) & ~found & (probe < count_of(vocab, _PROBE_BLOCKS * BLOCK)):
            blocks = probe * _PROBE_BLOCKS + tl.arange(0, _PROBE_BLOCKS)
            found = allows_other_token(row, blocks, ids, stop_ids_format, count, ALIGNED)
            probe += splits
        if found:
            for base in range(0, count, _IDS):
                columns = base + tl.arange(0, _IDS)
                token = load_int(ids, stop_ids_format, columns, columns < count, -1)
                tl.store(row_of(row.pointer, row.stride, token), minus_infinity(logits), (token >= 0) & (token < vocab))
