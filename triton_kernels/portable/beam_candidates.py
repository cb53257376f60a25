"""Two launches: each tile's best score; each request's candidates in order, reading one tile for each."""

import torch
import triton
import triton.language as tl

from torch_specops.limits import MAX_BEAMS
from torch_specops.triton_kernels.portable.fuse import fuse
from torch_specops.triton_kernels.portable.lanes import ASCEND, LANES, lanes, store_if
from torch_specops.triton_kernels.portable.launch import Call, cdiv, is_aligned, own_work, unspecialized
from torch_specops.triton_kernels.portable.ranking import best_head, take
from torch_specops.triton_kernels.portable.stop import (
    new_stop_rules,
    room_of,
    stop_of_token,
    stop_rules_kernel,
    tokens_until,
)
from torch_specops.triton_kernels.portable.values import INF, entry_of, load_long, row_of, to_float

_BEAMS, _TILE = tl.constexpr(MAX_BEAMS), tl.constexpr(4096)


def beam_candidates(call: Call) -> None:
    (batch, width), rows, tiles = call["beam_scores"].shape, call["num_rows"], cdiv(call["vocab"], _TILE.value)
    aligned = not ASCEND and is_aligned(call["logprobs"])
    call.set(batch=batch, width=width, ALIGNED=tl.constexpr(aligned))
    call.scratch("heads", rows, tiles, dtype=torch.float32)
    call.scratch("live_scores", rows, dtype=torch.float32)
    new_stop_rules(call, width)
    call.launch(tile_heads_kernel, rows, call.splits_for(rows, tiles), warps=4 if aligned else 8, registers=128)
    call.launch(beam_candidates_kernel, batch, warps=8)


@triton.jit
def _load_tile(row, stride, tile, vocab, ALIGNED: tl.constexpr):
    tokens = tile * _TILE + tl.arange(0, _TILE)
    if ASCEND:
        values = tl.load(row + tokens, mask=tokens < vocab, other=-INF).to(tl.float32)
    else:
        inside = tokens < (vocab // 8 * 8 if ALIGNED else vocab)
        pointers = tl.multiple_of(row + tokens, 16) if ALIGNED else row_of(row, stride, tokens)
        values = tl.where(inside, to_float(tl.load(pointers, mask=inside)), -INF)
    return values


@triton.jit
def _store(
    scores, parents, token_ids, reason, stop_index, overshoot, columns, live, score, beam, token, why, index, extra
):
    store_if(scores + columns, score, live)
    store_if(parents + columns, beam, live)
    store_if(token_ids + columns, token, live)
    store_if(reason + columns, why, live)
    store_if(stop_index + columns, index, live)
    store_if(overshoot + columns, extra, live)


@unspecialized
def tile_heads_kernel(
    heads, heads_width, live_scores, logprobs, logprobs_stride, logprobs_stride1, vocab,
    beam_scores, beam_scores_stride, beam_scores_stride1, batch, width,
    num_generated, num_generated_format, max_tokens, max_tokens_format, splits, ALIGNED: tl.constexpr,
):  # fmt: skip
    """A program reads every `splits`-th tile of a beam's row, and stores its *head*: its best candidate's score."""
    first_row, row_step, split = own_work(splits)
    for row in range(first_row, batch * width, row_step):
        request = row // width
        generated = load_long(num_generated, num_generated_format, request)
        room = tokens_until(max_tokens, max_tokens_format, request, generated)
        so_far = to_float(tl.load(entry_of(beam_scores, beam_scores_stride, beam_scores_stride1, request, row % width)))
        so_far = tl.where((room > 0) & (so_far < INF), so_far, -INF)
        store_if(live_scores + row, so_far, split == 0)
        for tile in range(split, heads_width, splits):
            head = tl.cast(-INF, tl.float32)
            if so_far > -INF:
                own = row_of(logprobs, logprobs_stride, row)
                scores = so_far + _load_tile(own, logprobs_stride1, tile, vocab, ALIGNED)
                # NaN becomes +inf, so the best head alone tells the status.
                head = tl.max(tl.where(scores < INF, scores, INF), 0)
            tl.store(row_of(heads, heads_width, row) + tile, head)


@unspecialized
def take_candidates_kernel(
    scores, parents, token_ids, reason, stop_index, overshoot, status,
    heads, live_scores, logprobs, logprobs_stride, logprobs_stride1, vocab, batch, width,
    stop_rules, stop_ids, stop_ids_format, stop_bytes, stop_bytes_stride1, stop_bytes_width,
    stop_lengths, stop_lengths_format, stop_lengths_width,
    vocab_bytes, vocab_offsets, vocab_offsets_format, vocab_offsets_len, vocab_bytes_len, tokens, tokens_format,
    ALIGNED: tl.constexpr,
):  # fmt: skip
    """A program takes a request's candidates best first and tests each against the stop rules, until W go on.

    Those fill the first W columns, and the ones that end among the best W fill the others.
    """
    num_tiles = tl.cdiv(vocab, _TILE)
    for request in range(tl.program_id(0), batch, tl.num_programs(0)):
        room = room_of(stop_rules, request * width)
        own_heads, first_column = row_of(heads, num_tiles, request * width), tl.cast(request, tl.int64) * 2 * width
        score, chunk = best_head(own_heads, width * num_tiles)
        beams = tl.arange(0, _BEAMS)
        alive = tl.max(tl.load(live_scores + request * width + beams, mask=beams < width, other=-INF), 0) > -INF
        tl.store(status + request, tl.where(score == INF, 2, tl.where((score == -INF) & alive, 1, 0)))

        rank, going, ended = tl.cast(0, tl.int32), tl.cast(0, tl.int32), tl.cast(0, tl.int32)
        last_score, last_index = tl.cast(INF, tl.float32), tl.cast(0, tl.int32)
        # On the last step every candidate ends, so none past the first W matters.
        while (score > -INF) & (score < INF) & (going < width) & ((room > 1) | (rank < width)):
            beam, tile = chunk // num_tiles, chunk % num_tiles
            row = request * width + beam
            values = _load_tile(row_of(logprobs, logprobs_stride, row), logprobs_stride1, tile, vocab, ALIGNED)
            values += tl.load(live_scores + row)
            last_index = take(own_heads + chunk, values, beam * vocab + tile * _TILE, score, last_score, last_index)
            last_score, token = score, last_index - beam * vocab
            why, index, extra = stop_of_token(
                token, stop_rules, row, tokens, tokens_format, 0, stop_ids, stop_ids_format,
                stop_bytes, stop_bytes_stride1, stop_bytes_width, stop_lengths, stop_lengths_format, stop_lengths_width,
                vocab_bytes, vocab_offsets, vocab_offsets_format, vocab_offsets_len, vocab_bytes_len,
                tokens, tokens_format,
            )  # fmt: skip
            column, kept = first_column + tl.where(why == 0, going, width + ended), (why == 0) | (rank < width)
            _store(
                scores, parents, token_ids, reason, stop_index, overshoot, column, kept,
                score, beam, token, why, index, extra,
            )  # fmt: skip
            going, ended = going + tl.where(why == 0, 1, 0), ended + tl.where(kept & (why != 0), 1, 0)
            rank += 1
            score, chunk = best_head(own_heads, width * num_tiles)
        for base in range(going, 2 * width, LANES):
            places = base + lanes()
            unused = (places < width) | ((places >= width + ended) & (places < 2 * width))
            places += first_column
            _store(scores, parents, token_ids, reason, stop_index, overshoot, places, unused, -INF, -1, -1, 0, -1, 0)


beam_candidates_kernel = fuse("beam_candidates_kernel", stop_rules_kernel, take_candidates_kernel)
