from torch import Tensor

from torch_specops.reference.batch import (
    drafts_of,
    filled,
    live_requests,
    parameter,
    paths_of,
    row_status,
    sampling_rows,
)
from torch_specops.reference.noise import Noise
from torch_specops.reference.verify_drafts import plain_token


def verify_tree(
    logits: Tensor,
    cu_rows: Tensor,
    drafts: Tensor,
    parents: Tensor,
    temperature: Tensor,
    seeds: Tensor,
    seq_lens: Tensor,
    *,
    num_acceptable: Tensor | None = None,
    num_prompt_rows: Tensor | None = None,
    param_slots: Tensor | None = None,
    flat_drafts: bool = False,
    k: int | None = None,
    scaled_logits: bool = False,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    batch, width = len(seq_lens), (drafts.shape[1] if k is None else k) + 1
    new_tokens, path = filled(logits, (batch, width), -1), filled(logits, (batch, width), -1)
    num_new, status = filled(logits, (batch,), 0), filled(logits, (batch,), 0)
    for request, p in live_requests(batch, param_slots):
        rows = sampling_rows(cu_rows, num_prompt_rows, request)
        own = drafts_of(drafts, flat_drafts, request, rows)
        paths, j = paths_of(drafts, parents, flat_drafts, request, rows), 0
        while rows:
            values, depth = logits[rows[j]].tolist(), len(paths[j])
            status[request] = row_status(values)
            if status[request] != 0:
                break
            noise = Noise(int(seeds[p]), int(seq_lens[request]) + depth)
            token = plain_token(values, parameter(temperature, p), scaled_logits, noise)
            new_tokens[request, depth], path[request, depth], num_new[request] = token, j, depth + 1
            holders = [i + 1 for i, draft in enumerate(own) if draft == token and paths.get(i + 1) == [*paths[j], i]]
            if not holders or (num_acceptable is not None and depth >= int(num_acceptable[request])):
                break
            j = holders[0]
    return new_tokens, num_new, status, path
