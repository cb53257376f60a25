"""The first launch finds the best match in each share of a history; the second picks among them and copies."""

import torch
import triton
import triton.language as tl

from torch_specops.triton_kernels.grid import cdiv, launch_split, own_work, splits_for
from torch_specops.triton_kernels.portable.batch import slot_of
from torch_specops.triton_kernels.portable.launch import Args, unspecialized
from torch_specops.triton_kernels.portable.values import INT_MAX, clamp, load_int, load_token, row_of
from torch_specops.triton_kernels.tiles import count_of

_POSITIONS = tl.constexpr(1024)
# Tokens compared between two reductions. Their loads do not wait for each other.
_UNROLL = tl.constexpr(4)
_MAX_SPLITS = tl.constexpr(256)
_DRAFTS = tl.constexpr(128)


def ngram_propose(args: Args) -> None:
    (batch, k), (num_slots, history_width) = args["drafts"].shape, args["tokens"].shape
    splits = splits_for(batch, min(cdiv(history_width, _POSITIONS.value), _MAX_SPLITS.value))
    max_len, per_match = args["max_len"], args["drafts_per_match"]
    args = args | {
        "matches": args["tokens"].new_empty((batch, splits), dtype=torch.int64),
        "batch": batch,
        "num_slots": num_slots,
        "history_width": history_width,
        "latest": int(args["latest"]),
        "periodic": int(args["periodic"]),
        # The longest history that has room for all k drafts.
        "roomy_length": INT_MAX.value if max_len is None else min(max_len - 1 - k, INT_MAX.value),
        "drafts_per_match": float(k if per_match is None else per_match),
    }
    launch_split(find_matches_kernel, batch, splits, args, registers=80, num_warps=8)
    launch_split(copy_drafts_kernel, batch, 1, args, num_matches=splits)


@triton.jit
def _draft_limit(slot, length, max_drafts, max_drafts_step, request, k, roomy_length):
    room = k + tl.minimum(roomy_length - length.to(tl.int64), 0)
    limit = clamp(load_int(max_drafts, max_drafts_step, request, True, k), 0, room)
    return tl.where(slot >= 0, limit, 0).to(tl.int32)


@triton.jit
def _best_in_tile(history, step, length, tile, max_n, latest):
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
            wanted = load_token(history, step, length - compared, compared <= length)
            same = load_token(history, step, ends - compared, live) == wanted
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
    matches, batch, tokens, tokens_step, tokens_stride, history_width, lengths, lengths_step,
    slots, slots_step, num_slots, max_drafts, max_drafts_step, k, roomy_length, max_n, latest, splits,
):  # fmt: skip
    first_request, request_step, split = own_work(splits)
    for request in range(first_request, batch, request_step):
        slot = slot_of(slots, slots_step, request, num_slots)
        length = clamp(load_int(lengths, lengths_step, slot, slot >= 0), 0, history_width)
        limit = _draft_limit(slot, length, max_drafts, max_drafts_step, request, k, roomy_length)
        best = tl.cast(0, tl.int64)
        for tile in range(split, tl.where(limit > 0, count_of(length, _POSITIONS), 0), splits):
            n, end = _best_in_tile(row_of(tokens, tokens_stride, slot), tokens_step, length, tile, max_n, latest)
            best = tl.maximum(best, (n.to(tl.int64) << 32) + _preference(end, latest))
        tl.store(row_of(matches, splits, request) + split, best)


@unspecialized
def copy_drafts_kernel(
    drafts, num_drafts, matches, num_matches, batch,
    tokens, tokens_step, tokens_stride, history_width, lengths, lengths_step, slots, slots_step, num_slots,
    max_drafts, max_drafts_step, k, roomy_length, min_n, latest, drafts_per_match, periodic, splits,
):  # fmt: skip
    first_request, request_step, _ = own_work(splits)
    for request in range(first_request, batch, request_step):
        found = tl.arange(0, _MAX_SPLITS)
        best = tl.max(tl.load(row_of(matches, num_matches, request) + found, mask=found < num_matches, other=0), 0)
        n, end = (best >> 32).to(tl.int32), _preference(best.to(tl.int32), latest)
        slot = slot_of(slots, slots_step, request, num_slots)
        length = clamp(load_int(lengths, lengths_step, slot, slot >= 0), 0, history_width)
        following = tl.maximum(length - end, 1)
        count = _draft_limit(slot, length, max_drafts, max_drafts_step, request, k, roomy_length)
        count = tl.minimum(count, (tl.cast(drafts_per_match, tl.float32) * n.to(tl.float32)).to(tl.int32))
        count = tl.where(n < min_n, 0, tl.where(periodic != 0, count, tl.minimum(count, following)))
        for base in range(0, k, _DRAFTS):
            j = base + tl.arange(0, _DRAFTS)
            copied = load_token(row_of(tokens, tokens_stride, slot), tokens_step, end + j % following, j < count)
            tl.store(row_of(drafts, k, request) + j, tl.where(j < count, copied, -1), mask=j < k)
        tl.store(num_drafts + request, count)
