"""One launch, which keeps the best candidate of each group of tokens and reads a group again when that is taken."""

import triton
import triton.language as tl

from torch_specops.csrc_npu.ranking import group_sizes, leader, no_leaders, refill
from torch_specops.csrc_npu.tiles import status_of
from torch_specops.triton_kernels.portable.beams import pad_candidates, store_candidates
from torch_specops.triton_kernels.portable.fuse import fuse
from torch_specops.triton_kernels.portable.launch import Call, unspecialized
from torch_specops.triton_kernels.portable.stop import new_stop_rules, room_of, stop_of_token, stop_rules_kernel
from torch_specops.triton_kernels.portable.values import INF, row_of


def beam_candidates(call: Call) -> None:
    batch, width = call["beam_scores"].shape
    call.set(batch=batch, width=width, **group_sizes(width, call["vocab"]))
    new_stop_rules(call, width)
    call.launch(beam_candidates_kernel, batch)


@triton.jit
def _refill(best, best_tokens, group, rows, stride, beam_scores, vocab, group_span, row_groups, score, token):
    beam, begin = group // row_groups, group % row_groups * group_span
    offset = tl.load(beam_scores + beam)
    end = tl.where((offset > -INF) & (offset < INF), tl.minimum(begin + group_span, vocab), begin)
    return refill(best, best_tokens, group, row_of(rows, stride, beam), offset, begin, end, score, token)


@unspecialized
def take_candidates_kernel(
    scores, parents, token_ids, reason, stop_index, overshoot, status,
    logprobs, logprobs_stride, vocab, beam_scores, beam_scores_stride, batch, width, group_span, row_groups,
    stop_rules, stop_ids, stop_ids_format, stop_bytes, stop_bytes_stride1, stop_bytes_width,
    stop_lengths, stop_lengths_format, stop_lengths_width,
    vocab_bytes, vocab_offsets, vocab_offsets_format, vocab_offsets_len, vocab_bytes_len, tokens, tokens_format,
):  # fmt: skip
    """A program takes a request's candidates best first and tests each against the stop rules, until W go on.

    Those fill the first W columns, and the ones that end among the best W fill the others.
    """
    for request in range(tl.program_id(0), batch, tl.num_programs(0)):
        to_max = room_of(stop_rules, request * width)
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

        first_column = tl.cast(request, tl.int64) * 2 * width
        rank, going, ended = 0, 0, 0
        while (score > -INF) & (score < INF) & (going < width) & ((to_max > 1) | (rank < width)):
            beam = group // row_groups
            why, index, extra = stop_of_token(
                token, stop_rules, request * width + beam, tokens, tokens_format, 0, stop_ids, stop_ids_format,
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
            best, best_tokens = _refill(
                best, best_tokens, group, rows, logprobs_stride, own_scores, vocab, group_span, row_groups, score, token
            )
            score, group, token = leader(best, best_tokens)
        pad_candidates(scores, parents, token_ids, reason, stop_index, overshoot, first_column, width, going, ended)


beam_candidates_kernel = fuse("beam_candidates_kernel", stop_rules_kernel, take_candidates_kernel)
