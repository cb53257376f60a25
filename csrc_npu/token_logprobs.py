"""Each core takes entries in turn: one pass for the maximum, one for the denominator and the rank."""

import triton
import triton.language as tl
from torch_specops.triton_kernels.portable.batch import request_rows

from torch_specops.csrc_npu.ranking import group_sizes, leader, no_leaders, refill
from torch_specops.csrc_npu.tiles import TILE, load_tile, status_of, sum_of
from torch_specops.triton_kernels.portable.launch import Args, launch, unspecialized
from torch_specops.triton_kernels.portable.values import INF, load_count, load_int, row_of

_NAN = tl.constexpr(0x7FC00000)


def token_logprobs(args: Args, cores: int) -> None:
    (num_rows, vocab), (batch, width) = args["logits"].shape, args["token_ids"].shape
    launch(
        token_logprobs_kernel,
        min(batch * width, cores),
        args,
        num_rows=num_rows,
        vocab=vocab,
        entries=batch * width,
        width=width,
        prompt=int(args["prompt"]),
        **group_sizes(1, vocab),
    )


@triton.jit
def _log_mass_and_rank(row, vocab, top, logit):
    mass, larger = 0.0, 0.0
    for base in range(0, vocab, TILE):
        values = load_tile(row, base, vocab)
        mass += sum_of(tl.exp(values - top))
        larger += sum_of(tl.where(values > logit, 1.0, 0.0))
    return tl.log(mass), larger.to(tl.int32) + 1


@unspecialized
def token_logprobs_kernel(
    token_logprobs, ranks, top_ids, top_logprobs, top_n, entries, width, prompt, group_span, row_groups,
    logits, logits_stride, num_rows, vocab, cu_rows, cu_rows_format, num_prompt_rows, num_prompt_rows_format,
    token_ids, token_ids_format, token_ids_stride, num_tokens, num_tokens_format,
):  # fmt: skip
    for entry in range(tl.program_id(0), entries, tl.num_programs(0)):
        request, j = entry // width, entry % width
        start, first, end = request_rows(
            cu_rows, cu_rows_format, num_prompt_rows, num_prompt_rows_format, request, num_rows
        )
        first, end = tl.where(prompt != 0, start, first), tl.where(prompt != 0, first, end)
        counted = j < tl.minimum(end - first, load_count(num_tokens, num_tokens_format, request, width))
        token = load_int(row_of(token_ids, token_ids_stride, request), token_ids_format, j, counted, -1)
        listed_ids, listed_logprobs = row_of(top_ids, top_n, entry), row_of(top_logprobs, top_n, entry)
        logprob, rank, listed = 0.0, -1, 0
        if (token >= 0) & (token < vocab):
            row = row_of(logits, logits_stride, first + j)
            scores, tokens = no_leaders()
            for part in range(row_groups):
                stop = tl.minimum((part + 1) * group_span, vocab)
                scores, tokens = refill(scores, tokens, part, row, 0.0, part * group_span, stop, INF, -1)
            top, group, best = leader(scores, tokens)
            status = status_of(top)
            logprob = tl.cast(_NAN, tl.int32).to(tl.float32, bitcast=True)
            if status == 0:
                logit = tl.load(row + token).to(tl.float32)
                log_mass, rank = _log_mass_and_rank(row, vocab, top, logit)
                logprob, score = logit - top - log_mass, top
                while (listed < top_n) & (score > -INF):
                    tl.store(listed_ids + listed, best)
                    tl.store(listed_logprobs + listed, score - top - log_mass)
                    listed += 1
                    group_end = tl.minimum((group + 1) * group_span, vocab)
                    scores, tokens = refill(scores, tokens, group, row, 0.0, group * group_span, group_end, score, best)
                    score, group, best = leader(scores, tokens)
        tl.store(token_logprobs + entry, logprob)
        tl.store(ranks + entry, rank)
        for place in range(listed, top_n):
            tl.store(listed_ids + place, -1)
            tl.store(listed_logprobs + place, -INF)
