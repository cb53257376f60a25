"""Two launches: each tile's best score; each request's candidates in order, reading one tile for each."""

import torch
import triton
import triton.language as tl

from torch_specops.triton_kernels.portable.launch import Call, cdiv, own_work, unspecialized
from torch_specops.triton_kernels.portable.stop import output_span, stop_of_token, tokens_until
from torch_specops.triton_kernels.portable.values import INF, entry_of, load_long, row_of, to_float
from torch_specops.triton_kernels.ranking import best_head, take
from torch_specops.triton_kernels.tiles import (
    TILE,
    blocks_of,
    count_of,
    launch_over_tiles,
    load_blocks,
    logits_row,
    set_alignment,
    tokens_of,
)

# Both halves of the widest beam.
_COLUMNS = tl.constexpr(256)


def beam_candidates(call: Call) -> None:
    batch, width = call["beam_scores"].shape
    call.set(batch=batch, width=width)
    call.scratch("heads", call["num_rows"], cdiv(call["vocab"], TILE.value), dtype=torch.float32)
    set_alignment(call, "logprobs")
    launch_over_tiles(call, tile_heads_kernel)
    call.launch(take_candidates_kernel, batch, warps=8)


@triton.jit
def _beam_score(beam_scores, stride, stride1, request, beam, live=True):
    """-inf for a beam that is not alive."""
    score = to_float(tl.load(entry_of(beam_scores, stride, stride1, request, beam), mask=live))
    return tl.where(live & (tl.abs(score) < INF), score, -INF)


@unspecialized
def tile_heads_kernel(
    heads, logprobs, logprobs_stride, logprobs_stride1, vocab,
    beam_scores, beam_scores_stride, beam_scores_stride1, batch, width,
    num_generated, num_generated_format, max_tokens, max_tokens_format, splits, ALIGNED: tl.constexpr,
):  # fmt: skip
    """A program reads every `splits`-th tile of a beam's row, and stores its *head*: its best candidate's score."""
    first_row, row_step, split = own_work(splits)
    num_tiles = count_of(vocab, TILE)
    for row in range(first_row, batch * width, row_step):
        request = row // width
        room = tokens_until(
            max_tokens, max_tokens_format, request, load_long(num_generated, num_generated_format, request)
        )
        so_far = _beam_score(beam_scores, beam_scores_stride, beam_scores_stride1, request, row % width, room > 0)
        for tile in range(split, num_tiles, splits):
            head = tl.cast(-INF, tl.float32)
            if so_far > -INF:
                own = logits_row(logprobs, logprobs_stride, logprobs_stride1, vocab, None, row)
                scores = so_far + load_blocks(own, blocks_of(tile), ALIGNED)
                # NaN becomes +inf, so the best head alone tells the status.
                head = tl.max(tl.where(scores < INF, scores, INF))
            tl.store(row_of(heads, num_tiles, row) + tile, head)


@unspecialized
def take_candidates_kernel(
    scores, parents, token_ids, reason, stop_index, overshoot, status,
    heads, logprobs, logprobs_stride, logprobs_stride1, vocab,
    beam_scores, beam_scores_stride, beam_scores_stride1, batch, width,
    num_generated, num_generated_format, min_tokens, min_tokens_format, max_tokens, max_tokens_format,
    stop_ids, stop_ids_format, stop_ids_stride, stop_ids_width,
    stop_bytes, stop_bytes_stride, stop_bytes_stride1, stop_lengths_width, stop_bytes_width,
    stop_lengths, stop_lengths_format, stop_lengths_stride,
    vocab_bytes, vocab_offsets, vocab_offsets_format, vocab_offsets_len, vocab_bytes_len,
    tokens, tokens_format, tokens_stride, tokens_width, lengths, lengths_format, ALIGNED: tl.constexpr,
):  # fmt: skip
    """A program takes a request's candidates best first and tests each against the stop rules, until W go on.

    Those fill the first W columns, and the ones that end among the best W fill the others.
    """
    num_tiles = count_of(vocab, TILE)
    for request in range(tl.program_id(0), batch, tl.num_programs(0)):
        generated = load_long(num_generated, num_generated_format, request)
        to_min = tokens_until(min_tokens, min_tokens_format, request, generated)
        room = tokens_until(max_tokens, max_tokens_format, request, generated)
        own_heads, first_column = row_of(heads, num_tiles, request * width), tl.cast(request, tl.int64) * 2 * width
        score, chunk = best_head(own_heads, width * num_tiles)

        columns = tl.arange(0, _COLUMNS)
        wanted = columns < tl.where(room > 0, width, 0)
        alive = _beam_score(beam_scores, beam_scores_stride, beam_scores_stride1, request, columns, wanted) > -INF
        tl.store(status + request, tl.where(score == INF, 2, tl.where(score == -INF, tl.max(alive.to(tl.int32), 0), 0)))

        rank, going, ended = tl.cast(0, tl.int32), tl.cast(0, tl.int32), tl.cast(0, tl.int32)
        last_score, last_index = tl.cast(INF, tl.float32), tl.cast(0, tl.int32)
        # On the last step every candidate ends, so none past the first W matters.
        while (tl.abs(score) < INF) & (going < width) & ((room > 1) | (rank < width)):
            beam = chunk // num_tiles
            row, blocks = request * width + beam, blocks_of(chunk % num_tiles)
            values = load_blocks(
                logits_row(logprobs, logprobs_stride, logprobs_stride1, vocab, None, row), blocks, ALIGNED
            )
            values += _beam_score(beam_scores, beam_scores_stride, beam_scores_stride1, request, beam)
            last_index = take(
                own_heads + chunk, values, beam * vocab + tokens_of(blocks), score, last_score, last_index
            )
            last_score, token = score, last_index - beam * vocab
            history = row_of(tokens, tokens_stride, row)
            output_start, output_end = output_span(lengths, lengths_format, row, tokens_width, generated)
            why, index, extra = stop_of_token(
                token, to_min == 0, room == 1,
                row_of(stop_ids, stop_ids_stride, request), stop_ids_format, stop_ids_width,
                row_of(stop_bytes, stop_bytes_stride, request), stop_bytes_stride1,
                row_of(stop_lengths, stop_lengths_stride, request), stop_lengths_format,
                stop_lengths_width, stop_bytes_width,
                vocab_bytes, vocab_offsets, vocab_offsets_format, vocab_offsets_len, vocab_bytes_len,
                history, tokens_format, output_start, output_end, history, tokens_format, 0,
            )  # fmt: skip
            if (why == 0) | (rank < width):
                column = first_column + tl.where(why == 0, going, width + ended)
                _store_candidates(
                    scores, parents, token_ids, reason, stop_index, overshoot, column, True,
                    score, beam, token, why, index, extra,
                )  # fmt: skip
                going += (why == 0).to(tl.int32)
                ended += (why != 0).to(tl.int32)
            rank += 1
            score, chunk = best_head(own_heads, width * num_tiles)

        unused = tl.where(columns < width, columns >= going, (columns >= width + ended) & (columns < 2 * width))
        _store_candidates(
            scores, parents, token_ids, reason, stop_index, overshoot, first_column + columns, unused,
            -INF, -1, -1, 0, -1, 0,
        )  # fmt: skip


@triton.jit
def _store_candidates(
    scores, parents, token_ids, reason, stop_index, overshoot, columns, live, score, beam, token, why, index, extra
):
    tl.store(scores + columns, score, mask=live)
    tl.store(parents + columns, beam, mask=live)
    tl.store(token_ids + columns, token, mask=live)
    tl.store(reason + columns, why, mask=live)
    tl.store(stop_index + columns, index, mask=live)
    tl.store(overshoot + columns, extra, mask=live)
