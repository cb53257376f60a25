"""Two launches: each tile's best score; each request's candidates in order, reading one tile for each."""

import torch
import triton.language as tl

from torch_specops.limits import MAX_BEAMS
from torch_specops.triton_kernels.portable.beams import pad_candidates, store_candidates
from torch_specops.triton_kernels.portable.fuse import fuse
from torch_specops.triton_kernels.portable.launch import Call, cdiv, own_work, unspecialized
from torch_specops.triton_kernels.portable.stop import (
    new_stop_rules,
    room_of,
    stop_of_token,
    stop_rules_kernel,
    tokens_until,
)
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

_BEAMS = tl.constexpr(MAX_BEAMS)


def beam_candidates(call: Call) -> None:
    batch, width = call["beam_scores"].shape
    call.set(batch=batch, width=width)
    call.scratch("heads", call["num_rows"], cdiv(call["vocab"], TILE.value), dtype=torch.float32)
    call.scratch("live_scores", call["num_rows"], dtype=torch.float32)
    new_stop_rules(call, width)
    set_alignment(call, "logprobs")
    launch_over_tiles(call, tile_heads_kernel)
    call.launch(beam_candidates_kernel, batch, warps=8)


@unspecialized
def tile_heads_kernel(
    heads, live_scores, logprobs, logprobs_stride, logprobs_stride1, vocab,
    beam_scores, beam_scores_stride, beam_scores_stride1, batch, width,
    num_generated, num_generated_format, max_tokens, max_tokens_format, splits, ALIGNED: tl.constexpr,
):  # fmt: skip
    """A program reads every `splits`-th tile of a beam's row, and stores its *head*: its best candidate's score."""
    first_row, row_step, split = own_work(splits)
    num_tiles = count_of(vocab, TILE)
    for row in range(first_row, batch * width, row_step):
        request = row // width
        generated = load_long(num_generated, num_generated_format, request)
        room = tokens_until(max_tokens, max_tokens_format, request, generated)
        so_far = to_float(tl.load(entry_of(beam_scores, beam_scores_stride, beam_scores_stride1, request, row % width)))
        so_far = tl.where((room > 0) & (tl.abs(so_far) < INF), so_far, -INF)
        tl.store(live_scores + row, so_far, mask=split == 0)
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
    heads, live_scores, logprobs, logprobs_stride, logprobs_stride1, vocab, batch, width,
    stop_rules, stop_ids, stop_ids_format, stop_bytes, stop_bytes_stride1, stop_bytes_width,
    stop_lengths, stop_lengths_format, stop_lengths_width,
    vocab_bytes, vocab_offsets, vocab_offsets_format, vocab_offsets_len, vocab_bytes_len, tokens, tokens_format,
    ALIGNED: tl.constexpr,
):  # fmt: skip
    """A program takes a request's candidates best first and tests each against the stop rules, until W go on.

    Those fill the first W columns, and the ones that end among the best W fill the others.
    """
    num_tiles = count_of(vocab, TILE)
    for request in range(tl.program_id(0), batch, tl.num_programs(0)):
        room = room_of(stop_rules, request * width)
        own_heads, first_column = row_of(heads, num_tiles, request * width), tl.cast(request, tl.int64) * 2 * width
        score, chunk = best_head(own_heads, width * num_tiles)
        beams = tl.arange(0, _BEAMS)
        alive = tl.load(live_scores + request * width + beams, mask=beams < width, other=-INF) > -INF
        tl.store(status + request, tl.where(score == INF, 2, tl.where(score == -INF, tl.max(alive.to(tl.int32), 0), 0)))

        rank, going, ended = tl.cast(0, tl.int32), tl.cast(0, tl.int32), tl.cast(0, tl.int32)
        last_score, last_index = tl.cast(INF, tl.float32), tl.cast(0, tl.int32)
        # On the last step every candidate ends, so none past the first W matters.
        while (tl.abs(score) < INF) & (going < width) & ((room > 1) | (rank < width)):
            beam = chunk // num_tiles
            row, blocks = request * width + beam, blocks_of(chunk % num_tiles)
            own = logits_row(logprobs, logprobs_stride, logprobs_stride1, vocab, None, row)
            values, indices = load_blocks(own, blocks, ALIGNED) + tl.load(live_scores + row), tokens_of(blocks)
            last_index = take(own_heads + chunk, values, beam * vocab + indices, score, last_score, last_index)
            last_score, token = score, last_index - beam * vocab
            why, index, extra = stop_of_token(
                token, stop_rules, row, tokens, tokens_format, 0, stop_ids, stop_ids_format,
                stop_bytes, stop_bytes_stride1, stop_bytes_width, stop_lengths, stop_lengths_format, stop_lengths_width,
                vocab_bytes, vocab_offsets, vocab_offsets_format, vocab_offsets_len, vocab_bytes_len,
                tokens, tokens_format,
            )  # fmt: skip
            column, kept = first_column + tl.where(why == 0, going, width + ended), (why == 0) | (rank < width)
            store_candidates(
                scores, parents, token_ids, reason, stop_index, overshoot, column, kept,
                score, beam, token, why, index, extra,
            )  # fmt: skip
            going, ended = going + tl.where(why == 0, 1, 0), ended + tl.where(kept & (why != 0), 1, 0)
            rank += 1
            score, chunk = best_head(own_heads, width * num_tiles)
        pad_candidates(scores, parents, token_ids, reason, stop_index, overshoot, first_column, width, going, ended)


beam_candidates_kernel = fuse("beam_candidates_kernel", stop_rules_kernel, take_candidates_kernel)
