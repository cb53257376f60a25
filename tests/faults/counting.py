"""A control that does not see the drafts, or counts the wrong thing"""

import torch

from tests.faults.catalogue import fault


@fault("apply_min_tokens_", "row_equals_plain_step")
def min_tokens_on_bonus_row(call):
    """The bonus row is masked whenever the first row is."""
    masked = call.logits.clone()
    call.run(logits=masked, min_tokens=torch.where(call.num_generated < call.min_tokens, 2**63 - 1, 0))
    call.run()
    bonus_rows = (call.cu_rows[1:] - 1)[call.cu_rows[1:] > call.first_sampling_rows]
    call.logits[bonus_rows] = masked[bonus_rows]


@fault("apply_min_tokens_")
def min_tokens_one_row_too_many(call):
    """Stop ids are still banned when exactly `min_tokens` have been generated."""
    call.run(num_generated=call.num_generated - 1)


@fault("apply_min_tokens_")
def finished_grammar_cannot_end(call):
    """Stop ids are banned even when nothing else is left."""
    widened = torch.nn.functional.pad(call.logits, (0, 1))
    call.run(logits=widened, stop_ids=call.stop_ids.masked_fill(call.stop_ids >= call.logits.shape[1], -1))
    call.logits.copy_(widened[:, :-1])


@fault("apply_bad_words_", "row_equals_plain_step")
def bad_words_one_draft_late(call):
    """Each row sees the drafts of the row before."""
    call.run(drafts=torch.nn.functional.pad(call.drafts, (1, 0), value=-1)[..., :-1])


@fault("apply_bad_words_")
def bad_word_begins_in_prompt(call):
    """A bad word may begin in the prompt."""
    call.run(prompt_lengths=torch.zeros_like(call.prompt_lengths))


@fault("apply_penalties_", "whole_engine")
def penalties_ignore_drafts(call):
    """Every row is penalised for the history alone."""
    call.run(drafts=torch.full_like(call.drafts, -1))


@fault("apply_penalties_")
def frequency_counts_prompt(call):
    """Frequency and presence count the prompt too."""
    call.run(prompt_lengths=torch.zeros_like(call.prompt_lengths))


@fault("apply_grammar_bitmask_", "row_equals_plain_step")
def grammar_decided_once(call):
    """Every row of a request gets its first row's mask."""
    repeats = max(call.cu_rows.diff().tolist(), default=1)
    starts = torch.where(call.mask_starts < 0, -1, call.mask_starts * repeats)
    call.run(bitmask=call.bitmask.repeat_interleave(repeats, 0), mask_starts=starts)


@fault("apply_top_k_top_p_")
def min_p_after_top_p(call):
    """Min-p is applied after top-p, not before."""
    call.run(min_p=None)
    call.run(top_k=None, top_p=None)


@fault("apply_logit_bias_")
def bias_skips_draft_rows(call):
    """Only a request's last row gets its bias."""
    rows = call.cu_rows.diff()
    call.run(num_prompt_rows=torch.maximum(rows - 1, call.first_sampling_rows - call.cu_rows[:-1]))
