"""A tree is taken for a chain"""

import torch

from tests.faults.catalogue import fault
from torch_specops.reference.batch import parameter, paths_of, sampling_rows, slot_of
from torch_specops.reference.noise import Noise
from torch_specops.reference.verify_drafts import plain_token


def _depths(call, request):
    rows = sampling_rows(call.cu_rows, call.num_prompt_rows, request)
    return {j: len(path) for j, path in paths_of(call.drafts, call.parents, call.flat_drafts, request, rows).items()}


@fault("decode_step_")
def masks_taken_by_depth(call):
    """A node gets the grammar mask of its depth, as in a chain, and not that of its row."""
    if call.bitmask is None:
        return call.run()
    bitmask = call.bitmask.clone()
    for request, start in enumerate(call.mask_starts.tolist()):
        for j, depth in _depths(call, request).items() if 0 <= start < len(bitmask) else ():
            bitmask[start + j : start + j + 1] = call.bitmask[start + min(depth, len(bitmask) - start - 1)]
    return call.run(bitmask=bitmask)


@fault("verify_tree", "whole_engine")
def first_cache_entries_kept(call):
    """`path` lists the first rows, not the accepted ones."""
    *results, path = call.run()
    return *results, torch.arange(path.shape[1], dtype=path.dtype).where(path >= 0, -1)


@fault("tree_layout", "padding_ignored")
def ancestors_of_padding_followed(call):
    """The walk to the ancestors follows a padding draft's parent, which may be anything."""
    return call.run()[0], call.run(drafts=call.drafts.clamp(min=0))[1]


@fault("tree_layout", "whole_engine")
def siblings_attended_to(call):
    """The attention mask is the chain's."""
    depths, mask = call.run()
    return depths, mask | (torch.ones_like(mask).tril() & (depths >= 0)[..., None])


@fault("verify_tree", "row_equals_plain_step")
def noise_keyed_by_row(call):
    """A node's token is drawn with the noise of its row's number, not of its depth."""
    new_tokens, num_new, status, path = call.run()
    for request, depth in (path >= 0).nonzero().tolist():
        j, p = int(path[request, depth]), slot_of(call.param_slots, request)
        row = call.logits[call.first_sampling_rows[request] + j].tolist()
        noise = Noise(int(call.seeds[p]), int(call.seq_lens[request]) + j)
        new_tokens[request, depth] = plain_token(row, parameter(call.temperature, p), call.scaled_logits, noise)
    return new_tokens, num_new, status, path


@fault("apply_penalties_", "row_equals_plain_step")
def siblings_counted(call):
    """A node is penalised for every draft before it."""
    call.run(parents=None)


@fault("apply_min_tokens_", "row_equals_plain_step")
def index_taken_for_depth(call):
    """A node's row number counts as the tokens that it has generated."""
    call.run(parents=None, drafts=None)


@fault("apply_bad_words_", "chain_as_tree")
def parents_taken_for_rows(call):
    """A parent is taken for a sampling row, which is one more than its draft."""
    call.run(parents=None if call.parents is None else call.parents.clamp(min=0) - 1)


@fault("token_logprobs")
def path_cut_to_chain(call):
    """Token j is scored on no row past row j, as in a chain."""
    return call.run(path=None if call.path is None else call.path.clamp(max=torch.arange(call.path.shape[1])))
