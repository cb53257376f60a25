"""The first launch finds the best match in each share of a history; the second picks among them and copies."""

import torch
import triton
import triton.language as tl

from torch_specops.triton_kernels.portable.lanes import ASCEND, LANES, lane_min, lanes, load_if, store_if
from torch_specops.triton_kernels.portable.launch import Call, cdiv, own_work, unspecialized
from torch_specops.triton_kernels.portable.matching import best_match, extended, lanes_a_token, unmatched
from torch_specops.triton_kernels.portable.plan import slot_of
from torch_specops.triton_kernels.portable.values import INT_MAX, clamp, load_int, load_token, row_of

_POSITIONS = tl.constexpr(2048 if ASCEND else 1024)
# Tokens compared between two reductions. On a GPU their loads do not wait for each other.
_UNROLL = tl.constexpr(1 if ASCEND else 4)
_MAX_SPLITS = 256


def ngram_propose(call: Call) -> None:
    (batch, k), max_len, per_match = call["drafts"].shape, call["max_len"], call["drafts_per_match"]
    splits = call.splits_for(batch, min(cdiv(call["tokens"].shape[1], _POSITIONS.value), _MAX_SPLITS))
    call.scratch("matches", batch, splits, dtype=torch.int64)
    # The longest history that has room for all k drafts.
    roomy_length = INT_MAX.value if max_len is None else min(max_len - 1 - k, INT_MAX.value)
    call.set(batch=batch, roomy_length=roomy_length, drafts_per_match=float(k if per_match is None else per_match))
    call.launch(find_matches_kernel, batch, splits, warps=8, registers=80)
    call.launch(copy_drafts_kernel, batch)


@triton.jit
def _draft_limit(slot, length, max_drafts, max_drafts_format, request, k, roomy_length):
    room = k + tl.minimum(roomy_length - length.to(tl.int64), 0)
    limit = clamp(load_int(max_drafts, max_drafts_format, request, True, k), 0, room)
    return tl.where(slot >= 0, limit, 0).to(tl.int32)


@triton.jit
def _best_in_tile(history, format, length, start, count, max_n, latest):
    scores, compared, n, end = unmatched(format, count, latest, _POSITIONS), 0, 0, 0
    while (n == compared) & (compared < max_n):
        for _ in tl.static_range(_UNROLL):
            compared += 1
            wanted = load_token(history, format, length - compared, compared <= length)
            scores = extended(scores, compared, wanted, history, format, start, tl.where(compared <= max_n, count, 0))
        n, end = best_match(scores, format, start, latest)
    return n, end


@triton.jit
def _preference(end, latest):
    """Larger for the preferred one of two ends. It is its own inverse."""
    return tl.where(latest != 0, end, INT_MAX - end)


@unspecialized
def find_matches_kernel(
    matches, batch, tokens, tokens_format, tokens_stride, tokens_width, lengths, lengths_format,
    slots, slots_format, tokens_len, max_drafts, max_drafts_format, k, roomy_length, max_n, latest, splits,
):  # fmt: skip
    """A program searches every `splits`-th tile of a history, and stores its best match as `n << 32 | preference`."""
    first_request, request_step, split = own_work(splits)
    for request in range(first_request, batch, request_step):
        slot = slot_of(slots, slots_format, request, tokens_len)
        length = clamp(load_int(lengths, lengths_format, slot, slot >= 0), 0, tokens_width)
        limit = _draft_limit(slot, length, max_drafts, max_drafts_format, request, k, roomy_length)
        size = tl.cast(_POSITIONS, tl.int32) // lanes_a_token(tokens_format)
        history, best = row_of(tokens, tokens_stride, slot), tl.cast(0, tl.int64)
        if (limit > 0) & (length > 0):
            for tile in range(split, (length - 1) // size + 1, splits):
                count = tl.minimum(length - tile * size, size)
                n, end = _best_in_tile(history, tokens_format, length, tile * size, count, max_n, latest)
                best = tl.maximum(best, (n.to(tl.int64) << 32) + _preference(end, latest))
        tl.store(row_of(matches, splits, request) + split, best)


@unspecialized
def copy_drafts_kernel(
    drafts, num_drafts, matches, matches_width, batch,
    tokens, tokens_format, tokens_stride, tokens_width, lengths, lengths_format, slots, slots_format, tokens_len,
    max_drafts, max_drafts_format, k, roomy_length, min_n, latest, drafts_per_match, periodic,
):  # fmt: skip
    """A program picks the best of a request's matches, and copies the tokens that followed it as the drafts."""
    for request in range(tl.program_id(0), batch, tl.num_programs(0)):
        best, found = tl.cast(0, tl.int64), row_of(matches, matches_width, request)
        for base in range(0, matches_width, LANES):
            best = tl.maximum(best, -lane_min(-load_if(found + base + lanes(), base + lanes() < matches_width)))
        n, end = (best >> 32).to(tl.int32), _preference(best.to(tl.int32), latest)
        slot = slot_of(slots, slots_format, request, tokens_len)
        length = clamp(load_int(lengths, lengths_format, slot, slot >= 0), 0, tokens_width)
        following = tl.maximum(length - end, 1)
        count = _draft_limit(slot, length, max_drafts, max_drafts_format, request, k, roomy_length)
        count = tl.minimum(count, (tl.cast(drafts_per_match, tl.float32) * n.to(tl.float32)).to(tl.int32))
        count = tl.where(n < min_n, 0, tl.where(periodic != 0, count, tl.minimum(count, following)))
        for base in range(0, k, LANES):
            j = base + lanes()
            copied = load_token(row_of(tokens, tokens_stride, slot), tokens_format, end + j % following, j < count)
            store_if(row_of(drafts, k, request) + j, tl.where(j < count, copied, -1), j < k)
        tl.store(num_drafts + request, count)
