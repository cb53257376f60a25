import torch

from tests.mutants.declare import mutant
from tests.ops.calls import ROWS, WALK
from torch_specops.reference.batch import parameter, slot_of
from torch_specops.reference.noise import Noise
from torch_specops.reference.verify_drafts import plain_token

VALID = {**ROWS, **WALK, "parents": [[-1], [-1]], "seq_lens": [3, 3]}
LAUNCHES = {"gpu": 3, "npu": 4}
WRONG = [("cu_rows", [0, 1, 5])]


@mutant("verify_tree", "whole_engine")
def first_cache_entries_kept(call):
    """`path` lists the first rows, not the accepted ones."""
    *results, path = call.run()
    return *results, torch.arange(path.shape[1], dtype=path.dtype).where(path >= 0, -1)


@mutant("verify_tree", "row_equals_plain_step")
def noise_keyed_by_row(call):
    """A node's token is drawn with the noise of its row's number, not of its depth."""
    new_tokens, num_new, status, path = call.run()
    for request, depth in (path >= 0).nonzero().tolist():
        j, p = int(path[request, depth]), slot_of(call.param_slots, request)
        row = call.logits[call.first_sampling_rows[request] + j].tolist()
        noise = Noise(int(call.seeds[p]), int(call.seq_lens[request]) + j)
        new_tokens[request, depth] = plain_token(row, parameter(call.temperature, p), call.scaled_logits, noise)
    return new_tokens, num_new, status, path
