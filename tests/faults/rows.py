"""Two places disagree on which row is whose"""

import torch

from tests.faults.catalogue import fault
from torch_specops import cu_rows_from_counts


def _without_prompt_rows(call):
    return {"cu_rows": cu_rows_from_counts(call.cu_rows[1:] - call.first_sampling_rows), "num_prompt_rows": None}


@fault("apply_min_tokens_")
def min_tokens_with_prompt_rows(call):
    """The row cursor does not skip prompt-logprob rows."""
    call.run(**_without_prompt_rows(call))


@fault("token_logprobs", "whole_engine")
def logprobs_with_prompt_rows(call):
    """Emitted tokens are scored on rows counted without the prompt rows."""
    return call.run(**{} if call.prompt else _without_prompt_rows(call))


@fault("grammar_reject_drafts", "whole_engine")
def drafts_past_last_real_mask(call):
    """Drafts that the grammar never saw count as acceptable."""
    return call.run(grammar_drafts=call.drafts)


@fault("grammar_prune_drafts")
def tree_pruned_as_a_chain(call):
    """Each draft is tested against the mask of the draft before it, not that of its parent."""
    return call.run(parents=None)


@fault("grammar_prune_drafts")
def tree_past_last_real_mask(call):
    """Nodes that the grammar never saw stay in the tree."""
    return call.run(grammar_drafts=call.drafts)


@fault("verify_drafts", "whole_engine")
def grammar_limit_ignored(call):
    """The walk goes on past `num_acceptable`, into rows with no real mask."""
    return call.run(num_acceptable=None)


@fault("grammar_invalid_drafts")
def flags_follow_scheduled_rows(call):
    """Rows are flagged as if every request had kept as many drafts as the longest."""
    widest = max(call.cu_rows.diff().tolist(), default=0)
    scheduled = torch.arange(len(call.cu_rows)) * widest
    return call.run(cu_rows=scheduled, num_rows=int(scheduled[-1]) + call.num_rows)[: call.num_rows]


@fault("ngram_propose", "alone_or_in_any_order")
def results_in_active_order(call):
    """Results are stored by position among the active requests."""
    drafts, num_drafts = call.run()
    order = slice(None) if call.max_drafts is None else (call.max_drafts <= 0).int().argsort(stable=True)
    return drafts[order], num_drafts[order]


@fault("apply_grammar_bitmask_")
def masks_follow_logits_rows(call):
    """Mask rows are assumed to be laid out like the logits."""
    spare = call.bitmask.new_full((len(call.logits), call.bitmask.shape[1]), -1)
    starts = torch.where(call.mask_starts < 0, -1, call.first_sampling_rows)
    call.run(bitmask=torch.cat([call.bitmask, spare]), mask_starts=starts)


@fault("apply_grammar_bitmask_", "any_width_or_strides")
def mask_strides_ignored(call):
    """Mask rows are assumed to be packed."""
    call.run(bitmask=call.bitmask.as_strided(call.bitmask.shape, (call.bitmask.shape[1], 1)))


@fault("apply_allowed_tokens_", "slots_equal_plain")
def parameters_in_batch_order(call):
    """Tables are read in order of slot, not through `param_slots`."""
    slots = call.param_slots
    if slots is not None:
        live = (slots >= 0) & (call.cu_rows[1:] > call.first_sampling_rows)
        slots = slots.masked_scatter(live, slots[live].sort().values)
    call.run(param_slots=slots)
