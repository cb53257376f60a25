"""The controls as separate ops, for beam search, which needs the changed scores themselves."""

from typing import Any

import torch
from torch import Tensor

from torch_specops.decoding.batch import Batch, Rows
from torch_specops.ops.apply_allowed_tokens import apply_allowed_tokens_
from torch_specops.ops.apply_bad_words import apply_bad_words_
from torch_specops.ops.apply_grammar_bitmask import apply_grammar_bitmask_
from torch_specops.ops.apply_logit_bias import apply_logit_bias_
from torch_specops.ops.apply_min_tokens import apply_min_tokens_
from torch_specops.ops.apply_penalties import apply_penalties_
from torch_specops.ops.apply_thinking_budget import apply_thinking_budget_


def constrain_(logits: Tensor, rows: Rows, batch: Batch) -> None:
    """Apply the biases, penalties and bans. min_tokens must see what those left, and a forced token outranks all."""
    layout, history = (logits, rows.cu_rows), (batch.tokens, batch.lengths)
    if batch.bias_ids is not None and batch.bias is not None:
        apply_logit_bias_(*layout, batch.bias_ids, batch.bias)
    penalties: dict[str, Any] = {
        "repetition": batch.repetition_penalty,
        "frequency": batch.frequency_penalty,
        "presence": batch.presence_penalty,
    }
    if any(penalty is not None for penalty in penalties.values()):
        apply_penalties_(*layout, *history, batch.prompt_lengths, rows.drafts, **penalties)
    if batch.word_tokens is not None and batch.word_offsets is not None:
        # As in transformers, a word may begin in the prompt.
        starts, words = torch.zeros_like(batch.lengths), (batch.word_tokens, batch.word_offsets)
        apply_bad_words_(*layout, *history, starts, rows.drafts, *words)
    if batch.allowed_ids is not None:
        apply_allowed_tokens_(*layout, batch.allowed_ids)
    if rows.bitmask is not None and rows.mask_starts is not None:
        apply_grammar_bitmask_(*layout, rows.bitmask, rows.mask_starts)
    apply_min_tokens_(*layout, batch.lengths - batch.prompt_lengths, batch.min_tokens, batch.stop_ids)
    if batch.thinking_budget is not None:
        thinking: Any = batch.thinking_budget, batch.turn_starts, batch.start_marker, batch.end_marker
        apply_thinking_budget_(*layout, *history, rows.drafts, *thinking)
