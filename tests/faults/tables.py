"""A drafter learns or drafts the wrong thing"""

import torch

from tests.faults.catalogue import fault


@fault("update_draft_table_")
def siblings_taken_for_context(call):
    """A row's prediction is filed under the drafts before it, as in a chain."""
    call.run(parents=None)


@fault("update_draft_table_")
def requests_race_for_an_entry(call):
    """Requests that meet in one entry are applied in another order."""
    batch = {name: getattr(call, name) for name in ("drafts", "top_ids", "top_logprobs", "parents")}
    batch["slots"] = torch.arange(len(call.drafts)) if call.slots is None else call.slots
    call.run(**{name: value.flip(0) for name, value in batch.items() if value is not None})


@fault("tree_propose")
def match_from_a_step_ago(call):
    """The tree grows from the history without its newest token."""
    return call.run(lengths=(call.lengths - 1).clamp(min=0))


@fault("tree_propose")
def noise_of_other_seeds(call):
    """The drafts are chosen under noise that the step will not draw."""
    return call.run(seeds=None if call.seeds is None else call.seeds ^ 1)


@fault("update_draft_table_")
def salt_cut_to_32_bits(call):
    """Tenants whose salts differ only in the upper half write the same entries."""
    call.run(salts=None if call.salts is None else call.salts.int())


@fault("tree_propose")
def salt_of_the_first_row(call):
    """Every request reads the entries of one tenant."""
    return call.run(salts=None if call.salts is None else call.salts[:1].expand_as(call.salts))
