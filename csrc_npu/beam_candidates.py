"""One launch, which keeps the best candidate of each group of tokens and reads a group again when that is taken."""

import triton
import triton.language as tl

from torch_specops.csrc_npu.ranking import group_sizes, leader, no_leaders, refill
from torch_specops.csrc_npu.tiles import status_of
from torch_specops.triton_kernels.portable.launch import Call, unspecialized
from torch_specops.triton_kernels.portable.stop import output_span, stop_of_token, tokens_until
from torch_specops.triton_kernels.portable.values import INF, load_long, row_of


def beam_candidates(call: Call) -> None:
    batch, width = call["beam_scores"].shape
    call.set(batch=batch, width=width, **group_sizes(width, call["vocab"]))
    call.launch(beam_candidates_kernel, batch)


@triton.jit
def _write(scores, parents, token_ids, reason, stop_index, overshoot, at, score, beam, token, why, index, extra):
    tl.store(scores + at, score)
    tl.store(parents + at, beam)
    tl.store(token_ids + at, token)
    tl.store(reason + at, why)
    tl.store(stop_index + at, index)
    tl.store(overshoot + at, extra)


@triton.jit
def _refill(best, best_tokens, group, rows, stride, beam_scores, vocab, group_span, row_groups, score, token):
    beam, begin = group // row_groups, group % row_groups * group_span
    offset = tl.load(beam_scores + beam)
    end = tl.where((offset > -INF) & (offset < INF), tl.minimum(begin + group_span, vocab), begin)
    return refill(best, best_tokens, group, row_of(rows, stride, beam), offset, begin, end, score, token)


@unspecialized
def beam_candidates_kernel(
    scores, parents, token_ids, reason, stop_index, overshoot, status,
    logprobs, logprobs_stride, vocab, beam_scores, beam_scores_stride, batch, width, group_span, row_groups,
    num_generated, num_generated_format, min_tokens, min_tokens_format, max_tokens, max_tokens_format,
    stop_ids, stop_ids_format, stop_ids_stride, stop_ids_width,
    stop_bytes, stop_bytes_stride, stop_bytes_stride1, stop_lengths_width, stop_bytes_width,
    stop_lengths, stop_lengths_format, stop_lengths_stride,
    vocab_bytes, vocab_offsets, vocab_offsets_format, vocab_offsets_len, vocab_bytes_len,
    tokens, tokens_format, tokens_stride, tokens_width, lengths, lengths_format,
):  # fmt: skip
    """A program takes a request's candidates best first and tests each against the stop rules, until W go on.

    Those fill the first W columns, and the ones that end among the best W fill the others.
    """
    for request in range(tl.program_id(0), batch, tl.num_programs(0)):
        generated = load_long(num_generated, num_generated_format, request)
        to_min = tokens_until(min_tokens, min_tokens_format, request, generated)
        to_max = tokens_until(max_tokens, max_tokens_format, request, generated)
        rows = row_of(logprobs, logprobs_stride, request * width)
        own_scores = row_of(beam_scores, beam_scores_stride, request)
        live_beams = 0
        if to_max > 0:
            for candidate in range(width):
                offset = tl.load(own_scores + candidate)
                live_beams += tl.where((offset > -INF) & (offset < INF), 1, 0)
        best, best_tokens = no_leaders()
        if live_beams > 0:
            for part in range(width * row_groups):
                best, best_tokens = _refill(
                    best, best_tokens, part, rows, logprobs_stride, own_scores, vocab, group_span, row_groups, INF, -1
                )
        score, group, token = leader(best, best_tokens)
        tl.store(status + request, tl.where(live_beams > 0, status_of(score), 0))

        columns = tl.cast(request, tl.int64) * 2 * width
        rank, live, ended = 0, 0, 0
        while (score > -INF) & (score < INF) & (live < width) & ((to_max > 1) | (rank < width)):
            beam = group // row_groups
            history = row_of(tokens, tokens_stride, request * width + beam)
            output_start, output_end = output_span(
                lengths, lengths_format, request * width + beam, tokens_width, generated
            )
            why, index, extra = stop_of_token(
                token, to_min == 0, to_max == 1,
                row_of(stop_ids, stop_ids_stride, request), stop_ids_format, stop_ids_width,
                row_of(stop_bytes, stop_bytes_stride, request), stop_bytes_stride1,
                row_of(stop_lengths, stop_lengths_stride, request), stop_lengths_format,
                stop_lengths_width, stop_bytes_width,
                vocab_bytes, vocab_offsets, vocab_offsets_format, vocab_offsets_len, vocab_bytes_len,
                history, tokens_format, output_start, output_end,
                history, tokens_format, 0,
            )  # fmt: skip
            if (why == 0) | (rank < width):
                at = columns + tl.where(why == 0, live, width + ended)
                _write(
                    scores, parents, token_ids, reason, stop_index, overshoot, at, score, beam, token, why, index, extra
                )
                live, ended = live + tl.where(why == 0, 1, 0), ended + tl.where(why == 0, 0, 1)
            rank += 1
            best, best_tokens = _refill(
                best, best_tokens, group, rows, logprobs_stride, own_scores, vocab, group_span, row_groups, score, token
            )
            score, group, token = leader(best, best_tokens)
        for column in range(live, 2 * width):
            if (column < width) | (column >= width + ended):
                _write(
                    scores, parents, token_ids, reason, stop_index, overshoot, columns + column, -INF, -1, -1, 0, -1, 0
                )
