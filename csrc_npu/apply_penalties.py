import triton
import triton.language as tl

from torch_specops.csrc_npu.id_lists import COUNTED, count_ids
from torch_specops.csrc_npu.tiles import any_of, launch_over_tiles, load_tile, own_share, store_tile
from torch_specops.triton_kernels.portable.launch import Call, unspecialized
from torch_specops.triton_kernels.portable.penalties import any_penalty, penalised, penalties_of
from torch_specops.triton_kernels.portable.plan import (
    DEPTH,
    PARAM_SLOT,
    PARENT,
    PROMPT_LENGTH,
    TOKEN,
    history_of,
    plan_rows,
    planned,
    rows_of,
)
from torch_specops.triton_kernels.portable.ranking import positions
from torch_specops.triton_kernels.portable.values import row_of


def apply_penalties_(call: Call) -> None:
    plan_rows(call, any_penalty(call))
    launch_over_tiles(call, penalise_kernel, COUNTED)


@triton.jit
def _move_path(counts, base, plan, old, new):
    """Count the drafts that lead to row `new` in place of those that lead to row `old`."""
    # A parent lies before its child, so the later of the two climbs until they meet.
    climbs, left, right = 0, old, new
    longest = planned(plan, old, DEPTH) + planned(plan, new, DEPTH)
    while (left != right) & (climbs < longest):
        left, right, climbs = tl.minimum(left, right), planned(plan, tl.maximum(left, right), PARENT), climbs + 1
    for _ in range(climbs):
        node = tl.maximum(old, new)
        lane = planned(plan, node, TOKEN).to(tl.float32) - tl.cast(base, tl.float32)
        counts += tl.where(positions(COUNTED) == lane, 1.0, 0.0) * tl.where(new > old, 1.0, -1.0)
        parent = planned(plan, node, PARENT)
        old, new = tl.where(new > old, old, parent), tl.where(new > old, parent, new)
    return counts


@unspecialized
def penalise_kernel(
    logits, logits_stride, origin, vocab, plan, batch, splits, by_tiles, tokens, tokens_format, tokens_stride,
    repetition, repetition_format, frequency, frequency_format, presence, presence_format,
):  # fmt: skip
    """A program counts a request's history once for each of its tiles, and adds the path of each of its rows."""
    first_request, request_step, first_row, row_step, first_base, base_step = own_share(
        splits, by_tiles, origin, COUNTED
    )
    for request in range(first_request, batch, request_step):
        first, end = rows_of(plan, request)
        if first + first_row < end:
            p = planned(plan, request, PARAM_SLOT)
            own_repetition, own_frequency, own_presence, on = penalties_of(
                repetition, repetition_format, frequency, frequency_format, presence, presence_format, p
            )
            history, length = history_of(tokens, tokens_stride, plan, request)
            prompt = planned(plan, request, PROMPT_LENGTH)
            repeated = tl.where(own_repetition != 1, prompt, 0)
            if on:
                for base in range(first_base, vocab, base_step):
                    # One tile holds both facts: a half for being in the prompt, and one for each use in the output.
                    counts, counted = tl.zeros((COUNTED,), tl.float32), first
                    counts = count_ids(counts, base, history, tokens_format, 0, repeated)
                    counts = count_ids(tl.minimum(counts, 0.5), base, history, tokens_format, prompt, length)
                    for row in range(first + first_row, end, row_step):
                        depth = planned(plan, row, DEPTH)
                        node = tl.where(depth >= 0, row, counted)
                        counts, counted = _move_path(counts, base, plan, counted, node), node
                        touched = any_of(counts > 0)
                        if touched & (depth >= 0):
                            own = row_of(logits, logits_stride, row) - origin
                            values, uses = load_tile(own, base, vocab, COUNTED), counts.to(tl.int32).to(tl.float32)
                            lowered = penalised(values, uses, own_repetition, own_frequency, own_presence)
                            store_tile(own, base, vocab, tl.where(counts > 0, lowered, values))
