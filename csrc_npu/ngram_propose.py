"""One launch. A tile of candidate positions is matched backwards while any of them survives."""

import triton
import triton.language as tl

from torch_specops.csrc_npu.id_lists import low_words
from torch_specops.csrc_npu.tiles import TILE, positions
from torch_specops.triton_kernels.portable.launch import Call, unspecialized
from torch_specops.triton_kernels.portable.plan import slot_of
from torch_specops.triton_kernels.portable.values import INF, INT_MAX, clamp, load_count, load_int, row_of


def ngram_propose(call: Call) -> None:
    (batch, k), max_len, per_match = call["drafts"].shape, call["max_len"], call["drafts_per_match"]
    # Measured from the longest possible history, the limit fits int32 and so never causes another compile.
    room = k if max_len is None else min(max_len - 1 - INT_MAX.value, k)
    call.set(batch=batch, room_at_max_length=room, drafts_per_match=float(k if per_match is None else per_match))
    call.launch(ngram_propose_kernel, batch)


@triton.jit
def _match_tile(history, format, length, start, stop, max_n, latest):
    """(n, end) of the best match among those that end just before one of start..stop-1; n is 0 if there is none."""
    lanes = tl.arange(0, TILE)
    count = (stop - start) * format
    # A surviving lane holds its rank, and the highest rank wins. Tokens fit int32, so low words are enough.
    ranks = tl.where(latest != 0, 1.0, -1.0) * positions(TILE)
    ranks = tl.where(low_words(format, TILE) & (positions(TILE) < count.to(tl.float32)), ranks, -INF)
    n, best, top = 0, 0.0, 0.0
    while (top > -INF) & (n < tl.minimum(max_n, stop - 1)):
        wanted = tl.load(history + (length - n - 1).to(tl.int64) * format)
        inside = tl.maximum(n + 1 - start, 0) * format
        words = tl.load(history + (start - n - 1).to(tl.int64) * format + lanes, (lanes >= inside) & (lanes < count))
        ranks = tl.where((words == wanted) & (positions(TILE) >= inside.to(tl.float32)), ranks, -INF)
        top = tl.max(ranks, 0)
        n, best = tl.where(top > -INF, n + 1, n), tl.where(top > -INF, top, best)
    return n, start + tl.where(best < 0, -best, best).to(tl.int32) // format


@unspecialized
def ngram_propose_kernel(
    drafts, num_drafts, batch, k, min_n, max_n, room_at_max_length, latest, periodic, drafts_per_match,
    tokens, tokens_format, tokens_stride, tokens_width, lengths, lengths_format,
    slots, slots_format, tokens_len, max_drafts, max_drafts_format,
):  # fmt: skip
    """A program searches a request's history tile by tile, and copies the tokens that followed its best match."""
    for request in range(tl.program_id(0), batch, tl.num_programs(0)):
        slot = slot_of(slots, slots_format, request, tokens_len)
        history = row_of(tokens, tokens_stride, slot)
        count, length, end = 0, 0, 0
        if slot >= 0:
            length = load_count(lengths, lengths_format, slot, tokens_width)
            room = clamp(room_at_max_length.to(tl.int64) + (INT_MAX - length), 0, k).to(tl.int32)
            count = load_count(max_drafts, max_drafts_format, request, room)
            # Tiles are visited from the preferred side, so only a longer match replaces an earlier one.
            longest, searched = 0, 0
            while (count > 0) & (longest < max_n) & (searched < length - 1):
                size = tl.minimum(TILE // tokens_format, length - 1 - searched)
                start = tl.where(latest != 0, length - searched - size, 1 + searched)
                n, match_end = _match_tile(history, tokens_format, length, start, start + size, max_n, latest)
                longest, end = tl.maximum(longest, n), tl.where(n > longest, match_end, end)
                searched += size
            count = tl.minimum(count, (drafts_per_match * longest.to(tl.float32)).to(tl.int32))
            count = tl.where(longest < min_n, 0, tl.where(periodic != 0, count, tl.minimum(count, length - end)))
        for j in range(k):
            draft = load_int(history, tokens_format, end + j % tl.maximum(length - end, 1), j < count, -1)
            tl.store(row_of(drafts, k, request) + j, draft)
        tl.store(num_drafts + request, count)
