"""Each core takes one tile of one request at a time, counts the history once and adds one draft for each row."""

import triton.language as tl
from torch_specops.triton_kernels.portable.batch import load_draft, request_rows, slot_of

from torch_specops.csrc_npu.id_lists import tally
from torch_specops.csrc_npu.tiles import TILE, any_of, launch_over_tiles, load_tile, positions, store_tile
from torch_specops.triton_kernels.portable.launch import Args, unspecialized
from torch_specops.triton_kernels.portable.values import INT_MAX, clamp, load_count, load_float, row_of


def apply_penalties_(args: Args, cores: int) -> None:
    given = [args[name] for name in ("repetition", "frequency", "presence") if args[name] is not None]
    num_slots, history_width = args["tokens"].shape
    launch_over_tiles(
        apply_penalties_kernel,
        cores,
        args,
        num_slots=num_slots,
        history_width=history_width,
        flat=int(args["flat_drafts"]),
        k=args["drafts"].shape[-1],
        num_params=len(given[0]) if given else INT_MAX.value,
    )


@unspecialized
def apply_penalties_kernel(
    logits, logits_stride, num_rows, vocab, cu_rows, cu_rows_format, num_prompt_rows, num_prompt_rows_format, batch, tiles,
    tokens, tokens_format, tokens_stride, history_width, lengths, lengths_format, prompt_lengths, prompt_lengths_format,
    drafts, drafts_format, drafts_stride, flat, k,
    repetition, repetition_format, frequency, frequency_format, presence, presence_format,
    slots, slots_format, num_slots, param_slots, param_slots_format, num_params,
):  # fmt: skip
    for item in range(tl.program_id(0), batch * tiles, tl.num_programs(0)):
        request, base = item // tiles, item % tiles * TILE
        _, first, end = request_rows(
            cu_rows, cu_rows_format, num_prompt_rows, num_prompt_rows_format, request, num_rows
        )
        slot = slot_of(slots, slots_format, request, num_slots)
        p = slot_of(param_slots, param_slots_format, request, num_params)
        if (first < end) & (slot >= 0) & (p >= 0):
            factor = load_float(repetition, repetition_format, p, 1.0)
            per_use = load_float(frequency, frequency_format, p, 0.0)
            once = load_float(presence, presence_format, p, 0.0)
            if (factor != 1) | (per_use != 0) | (once != 0):
                history = row_of(tokens, tokens_stride, slot)
                length = load_count(lengths, lengths_format, slot, history_width)
                prompt = load_count(prompt_lengths, prompt_lengths_format, slot, length)
                # One tile holds both facts: a half for being in the prompt, and one for each use in the output.
                marks = tl.zeros((TILE,), tl.float32)
                marks = tally(marks, base, history, tokens_format, 0, tl.where(factor != 1, prompt, 0))
                marks = tally(tl.where(marks > 0, 0.5, 0.0), base, history, tokens_format, prompt, length)
                num_drafts = tl.minimum(end - first - 1, k)
                for row in range(first, end):
                    draft = load_draft(
                        drafts, drafts_format, drafts_stride, flat, request, first, row - first - 1, num_drafts
                    )
                    lane = (clamp(draft, -1, vocab).to(tl.int32) - base).to(tl.float32)
                    marks += tl.where(positions(TILE) == lane, 1.0, 0.0)
                    seen = marks > 0
                    touched = any_of(seen)
                    if touched:
                        values = load_tile(row_of(logits, logits_stride, row), base, vocab)
                        values = tl.where(seen, tl.where(values > 0, values / factor, values * factor), values)
                        uses = marks.to(tl.int32).to(tl.float32)
                        values = tl.where(uses > 0, values - per_use * uses - once, values)
                        store_tile(row_of(logits, logits_stride, row), base, vocab, values)
