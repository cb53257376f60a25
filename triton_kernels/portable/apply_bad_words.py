"""One program for each row, one word in each lane, compared backwards from the end of the text."""

import triton.language as tl

from torch_specops.triton_kernels.portable.batch import load_draft, locate_row, slot_of
from torch_specops.triton_kernels.portable.lanes import LANES, NUM_WARPS, any_lane, lanes, store_if
from torch_specops.triton_kernels.portable.launch import Args, launch_over_rows, unspecialized
from torch_specops.triton_kernels.portable.values import (
    INF,
    clamp,
    entry_of,
    load_count,
    load_int,
    load_long,
    rounded_for,
    row_of,
)


def apply_bad_words_(args: Args, max_programs: int) -> None:
    num_slots, history_width = args["tokens"].shape
    num_params, words_width = args["word_tokens"].shape
    launch_over_rows(
        apply_bad_words_kernel,
        max_programs,
        args,
        num_slots=num_slots,
        history_width=history_width,
        flat=int(args["flat_drafts"]),
        k=args["drafts"].shape[-1],
        num_params=num_params,
        words_width=words_width,
        max_words=args["word_offsets"].shape[1] - 1,
        num_warps=NUM_WARPS,
    )


@unspecialized
def apply_bad_words_kernel(
    logits, logits_stride, logits_stride1, num_rows, vocab,
    cu_rows, cu_rows_step, num_prompt_rows, num_prompt_rows_step, batch,
    tokens, tokens_step, tokens_stride, history_width, lengths, lengths_step, prompt_lengths, prompt_lengths_step,
    drafts, drafts_step, drafts_stride, flat, k,
    word_tokens, word_tokens_step, word_tokens_stride, words_width,
    word_offsets, word_offsets_step, word_offsets_stride, max_words, num_words, num_words_step,
    slots, slots_step, num_slots, param_slots, param_slots_step, num_params,
):  # fmt: skip
    for row in range(tl.program_id(0), num_rows, tl.num_programs(0)):
        request, j = locate_row(cu_rows, cu_rows_step, num_prompt_rows, num_prompt_rows_step, row, batch, num_rows)
        slot = slot_of(slots, slots_step, request, num_slots)
        p = slot_of(param_slots, param_slots_step, request, num_params)
        if (j >= 0) & (slot >= 0) & (p >= 0):
            length = load_count(lengths, lengths_step, slot, history_width)
            num_drafts = tl.minimum(j, k)
            text_size = length - load_count(prompt_lengths, prompt_lengths_step, slot, length) + num_drafts
            history = row_of(tokens, tokens_stride, slot)
            words, offsets = row_of(word_tokens, word_tokens_stride, p), row_of(word_offsets, word_offsets_stride, p)
            count = load_count(num_words, num_words_step, p, max_words)
            for base in range(0, count, LANES):
                word = base + lanes()
                begin = clamp(load_int(offsets, word_offsets_step, word, word < count), 0, words_width)
                last = clamp(load_int(offsets, word_offsets_step, word + 1, word < count), 0, words_width) - 1
                banned = load_int(words, word_tokens_step, last, last >= begin, -1)
                alive = (banned >= 0) & (banned < vocab) & (last - begin <= text_size)
                back = 1
                unfinished = any_lane(alive & (last > begin))
                while unfinished:
                    draft = num_drafts - back
                    seen = tl.where(
                        draft >= 0,
                        load_draft(drafts, drafts_step, drafts_stride, flat, request, row - j, draft, num_drafts),
                        load_long(history, tokens_step, length + draft, draft < 0),
                    )
                    wanted = load_long(words, word_tokens_step, last - back, alive & (last - back >= begin), -1)
                    alive &= (last - back < begin) | ((wanted == seen) & (wanted >= 0))
                    back += 1
                    unfinished = any_lane(alive & (last - back >= begin))
                ban = rounded_for(logits, tl.cast(-INF, tl.float32))
                store_if(entry_of(logits, logits_stride, logits_stride1, row, banned), ban, alive)
