"""State that goes stale or is lost"""

import torch

from tests.faults.catalogue import fault


@fault("ngram_propose", "whole_engine")
def stale_length(call):
    """The search uses the length from before the last token was appended."""
    return call.run(lengths=(call.lengths - 1).clamp(min=0))


@fault("ngram_propose", "inputs_unchanged")
def proposer_appends_again(call):
    """The proposer writes the last token to the history a second time."""
    results = call.run()
    for history, length in zip(call.tokens, call.lengths.tolist(), strict=True):
        if 0 < length < len(history):
            history[length] = history[length - 1]
    return results


@fault("ngram_propose", "padding_ignored")
def reused_slot_leaks(call):
    """The copy runs past the length, into what the slot's last request left."""
    drafts, num_drafts = call.run()
    for request, count in enumerate(num_drafts.tolist()):
        slot = request if call.slots is None else int(call.slots[request])
        if 0 < count < call.k and call.lengths[slot] < call.tokens.shape[1]:
            drafts[request, count] = call.tokens[slot, call.lengths[slot]].int()
    return drafts, num_drafts


@fault("spec_info_filter", "whole_engine")
def assumed_already_filtered(call):
    """When requests have only left the batch, the state is assumed to be filtered already."""
    fields, ids = call.run()
    only_left = (ids >= 0).all() and all(len(ids) < len(field) for field in call.fields)
    return ([field[: len(ids)] for field in call.fields] if only_left else fields), ids


@fault("spec_info_filter", "twice_equals_once")
def ids_taken_for_positions(call):
    """Ids are used as positions, so a second filter picks other entries."""
    return call.run(have_ids=None if call.fields else call.have_ids)


@fault("spec_info_filter")
def field_left_out(call):
    """The last of several fields is cut to size but not gathered."""
    fields, ids = call.run()
    if len(fields) > 1 and len(call.fields[-1]) >= len(ids):
        fields[-1] = call.fields[-1][: len(ids)]
    return fields, ids


@fault("append_tokens_", "any_width_or_strides")
def write_lost_in_dtype_copy(call):
    """int32 lengths are converted to int64, and the copy is advanced."""
    call.run(lengths=call.lengths.long())


@fault("verify_drafts")
def temperature_lost_in_dtype_copy(call):
    """Temperatures that need converting are expanded into a temporary, so sampling reads zeros."""
    expanded = torch.zeros(len(call.temperature))
    expanded.to(call.temperature.dtype).copy_(call.temperature)
    return call.run(temperature=expanded)
