import triton.language as tl  # noqa: F401 (Triton's interpreter looks for it)

from torch_specops.triton_kernels.portable.lanes import LANES, lanes, store_if
from torch_specops.triton_kernels.portable.launch import Call, own_work, unspecialized
from torch_specops.triton_kernels.portable.plan import DEPTH, SLOT, history_of, plan_rows, planned, request_of
from torch_specops.triton_kernels.portable.quads import place_of
from torch_specops.triton_kernels.portable.text import ends_the_text
from torch_specops.triton_kernels.portable.values import clamp, entry_of, load_count, load_int, minus_infinity, row_of


def apply_bad_words_(call: Call) -> None:
    plan_rows(call, "word_tokens")
    call.set(token_counts=None)
    call.alias(word_starts="prompt_lengths")
    call.launch(ban_words_kernel, call["batch"], call.row_splits(), writes=("logits",))


@unspecialized
def ban_words_kernel(
    logits, logits_stride, logits_stride1, logits_width, origin, vocab, token_counts, token_counts_width, plan,
    batch, num_rows, splits, tokens, tokens_format, tokens_stride, word_starts, word_starts_format,
    word_tokens, word_tokens_format, word_tokens_stride, word_tokens_width,
    word_offsets, word_offsets_format, word_offsets_stride, word_offsets_width, num_words, num_words_format,
):  # fmt: skip
    """A program takes some of a request's rows, and bans the last token of each word whose rest ends a row's text."""
    first_request, request_step, split = own_work(splits)
    for request in range(first_request, batch, request_step):
        first, end, p, line = request_of(plan, request, batch, num_rows)
        if first + split < end:
            slot = planned(plan, request, SLOT)
            history, length = history_of(tokens, tokens_stride, plan, request)
            output = length - load_count(word_starts, word_starts_format, slot, length)
            words, offsets = row_of(word_tokens, word_tokens_stride, p), row_of(word_offsets, word_offsets_stride, p)
            count = load_count(num_words, num_words_format, p, word_offsets_width - 1)
            for base in range(0, count, LANES):
                word = base + lanes()
                begin = clamp(load_int(offsets, word_offsets_format, word, word < count), 0, word_tokens_width)
                last = clamp(load_int(offsets, word_offsets_format, word + 1, word < count), 0, word_tokens_width) - 1
                banned = load_int(words, word_tokens_format, last, last >= begin, -1)
                known = (banned >= origin) & (banned < vocab)
                place = place_of(banned - origin, known, token_counts, token_counts_width, line, logits_width)
                known &= place >= 0
                for row in range(first + split, end, splits):
                    depth = planned(plan, row, DEPTH)
                    fits = known & (depth >= 0) & (last - begin <= output + depth)
                    completes = ends_the_text(
                        fits, words, word_tokens_format, begin, last, history, tokens_format, length, plan, row, depth
                    )
                    store_if(
                        entry_of(logits, logits_stride, logits_stride1, row, place), minus_infinity(logits), completes
                    )
