"""The first launch turns each request's list into a bitmask, and the grammar's kernel applies it."""

import torch
import triton.language as tl

from torch_specops.triton_kernels.apply_grammar_bitmask import apply_grammar_bitmask_
from torch_specops.triton_kernels.grid import cdiv, launch_split, own_work, splits_for
from torch_specops.triton_kernels.portable.batch import request_rows, slot_of
from torch_specops.triton_kernels.portable.launch import Args, unspecialized
from torch_specops.triton_kernels.portable.values import load_count, load_int, row_of
from torch_specops.triton_kernels.tiles import count_of, row_sizes

# Mask words, or listed ids, that a program handles in one step.
_STEP = tl.constexpr(512)


def apply_allowed_tokens_(args: Args) -> None:
    sizes = row_sizes(args)
    batch, words = sizes["batch"], cdiv(sizes["vocab"], 32)
    num_params, width = args["token_ids"].shape
    args = args | {
        "bitmask": args["logits"].new_empty((batch, words), dtype=torch.int32),
        "mask_starts": args["logits"].new_empty((batch,), dtype=torch.int32),
    }
    splits = splits_for(batch, cdiv(words, _STEP.value))
    launch_split(list_to_bitmask_kernel, batch, splits, args, **sizes, num_params=num_params, width=width)
    apply_grammar_bitmask_(args, mask_per_row=False)


@unspecialized
def list_to_bitmask_kernel(
    bitmask, bitmask_stride, mask_starts, num_rows, vocab,
    cu_rows, cu_rows_step, num_prompt_rows, num_prompt_rows_step, batch,
    token_ids, token_ids_step, token_ids_stride, width, num_ids, num_ids_step,
    param_slots, param_slots_step, num_params, splits,
):  # fmt: skip
    first_request, request_step, split = own_work(splits)
    # A program owns a range of words, so it can clear them itself and no fill is launched.
    num_words = count_of(vocab, 32)
    first_word = split * count_of(num_words, splits)
    end_word = tl.minimum(first_word + count_of(num_words, splits), num_words)
    for request in range(first_request, batch, request_step):
        _, first, end = request_rows(cu_rows, cu_rows_step, num_prompt_rows, num_prompt_rows_step, request, num_rows)
        p = slot_of(param_slots, param_slots_step, request, num_params)
        highest = tl.cast(-1, tl.int32)
        if (first < end) & (p >= 0):
            words = row_of(bitmask, bitmask_stride, request)
            for base in range(first_word, end_word, _STEP):
                cleared = base + tl.arange(0, _STEP)
                tl.store(words + cleared, 0, mask=cleared < end_word)
            tl.debug_barrier()
            count = load_count(num_ids, num_ids_step, p, width)
            for base in range(0, count, _STEP):
                columns = base + tl.arange(0, _STEP)
                token = load_int(row_of(token_ids, token_ids_stride, p), token_ids_step, columns, columns < count, -1)
                word = token >> 5
                tl.atomic_or(words + word, 1 << (token & 31), (first_word <= word) & (word < end_word), sem="relaxed")
                highest = tl.maximum(highest, tl.max(token, 0))
        tl.store(mask_starts + request, tl.where(highest >= 0, request, -1), mask=split == 0)
