"""The first launch finds the best match in each share of a history; the second picks among them and copies."""

import torch
import triton
import triton.language as tl

from torch_specops.triton_kernels.portable.launch import Call, cdiv, own_work, unspecialized
from torch_specops.triton_kernels.portable.plan import slot_of
from torch_specops.triton_kernels.portable.values import INT_MAX, clamp, load_int, load_token, row_of
from torch_specops.triton_kernels.tiles import count_of

_POSITIONS = tl.constexpr(1024)
# Tokens compared between two reductions. Their loads do not wait for each other.
_UNROLL = tl.constexpr(4)
_MAX_SPLITS = tl.constexpr(256)
_DRAFTS = tl.constexpr(128)


def ngram_propose(call: Call) -> None:
    (batch, k), max_len, per_match = call["drafts"].shape, call["max_len"], call["drafts_per_match"]
    splits = call.splits_for(batch, min(cdiv(call["tokens"].shape[1], _POSITIONS.value), _MAX_SPLITS.value))
    call.scratch("matches", batch, splits, dtype=torch.int64)
    # The longest history that has room for all k drafts.
    roomy_length = INT_MAX.value if max_len is None else min(max_len - 1 - k, INT_MAX.value)
    call.set(batch=batch, roomy_length=roomy_length, drafts_per_match=float(k if per_match is None else per_match))
    call.launch(find_matches_kernel, batch, splits, warps=8, registers=80)
    call.launch(copy_drafts_kernel, batch, warps=4)


@triton.jit
def _draft_limit(slot, length, max_drafts, max_drafts_format, request, k, roomy_length):
    room = k + tl.minimum(roomy_length - length.to(tl.int64), 0)
    limit = clamp(load_int(max_drafts, max_drafts_format, request, True, k), 0, room)
    return tl.where(slot >= 0, limit, 0).to(tl.int32)


@triton.jit
def _best_in_tile(history, format, length, tile, max_n, latest):
    """(n, end) of the tile's best match, which is `history[end - n:end]`."""
    lanes = tl.arange(0, _POSITIONS)
    ends = lanes + tile * _POSITIONS
    matched = tl.zeros_like(lanes)
    compared, best = tl.cast(0, tl.int32), tl.cast(0, tl.int32)
    while (best // _POSITIONS == compared) & (compared < max_n):
        running = (matched == compared) & (ends < length)
        for _ in tl.static_range(_UNROLL):
            compared += 1
            live = running & (ends >= compared) & (compared <= max_n)
            wanted = load_token(history, format, length - compared, compared <= length)
            same = load_token(history, format, ends - compared, live) == wanted
            matched += (live & same & (matched == compared - 1)).to(tl.int32)
        best = tl.max(matched * _POSITIONS + tl.where(latest != 0, lanes, _POSITIONS - 1 - lanes), 0)
    lane = best % _POSITIONS
    return best // _POSITIONS, tl.where(latest != 0, lane, _POSITIONS - 1 - lane) + tile * _POSITIONS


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
        best = tl.cast(0, tl.int64)
        if limit > 0:
            for tile in range(split, count_of(length, _POSITIONS), splits):
                n, end = _best_in_tile(row_of(tokens, tokens_stride, slot), tokens_format, length, tile, max_n, latest)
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
        found = tl.arange(0, _MAX_SPLITS)
        best = tl.max(tl.load(row_of(matches, matches_width, request) + found, mask=found < matches_width, other=0), 0)
        n, end = (best >> 32).to(tl.int32), _preference(best.to(tl.int32), latest)
        slot = slot_of(slots, slots_format, request, tokens_len)
        length = clamp(load_int(lengths, lengths_format, slot, slot >= 0), 0, tokens_width)
        following = tl.maximum(length - end, 1)
        count = _draft_limit(slot, length, max_drafts, max_drafts_format, request, k, roomy_length)
        count = tl.minimum(count, (tl.cast(drafts_per_match, tl.float32) * n.to(tl.float32)).to(tl.int32))
        count = tl.where(n < min_n, 0, tl.where(periodic != 0, count, tl.minimum(count, following)))
        for base in range(0, k, _DRAFTS):
            j = base + tl.arange(0, _DRAFTS)
            copied = load_token(row_of(tokens, tokens_stride, slot), tokens_format, end + j % following, j < count)
            tl.store(row_of(drafts, k, request) + j, tl.where(j < count, copied, -1), mask=j < k)
        tl.store(num_drafts + request, count)
