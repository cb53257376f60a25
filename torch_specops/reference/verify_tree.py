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
    """From sampling row 0: draw the row's token, emit it, and go on to the first child that holds it.

    Every token is the one that plain decoding gives for the same seed, however the tree was chosen.

    Args:
        logits: [R, V]. Rows off the accepted path affect nothing.
        cu_rows: [B+1] each request's first row. A request has at most K+1 sampling rows; row i+1 follows draft i.
        drafts: [B, K]. A draft that is negative or has no row is padding, and so are its descendants.
        parents: [B, K] the draft that each draft follows, which must come before it, or -1 for the history.
        temperature: [P]; below 1e-5 is greedy, with the lowest id on ties.
        seeds: [P].
        seq_lens: [B] lengths before this step; a row draws the noise of position `seq_lens[b]` plus its depth.
        num_acceptable: [B] the greatest depth to accept. Under a grammar, use `grammar_prune_drafts` instead.
        num_prompt_rows: [B] leading rows that are not sampled.
        param_slots: [B] each request's row in the [P] tensors; negative emits nothing. Default: row b.
        flat_drafts: `drafts` and `parents` are [R], with draft i on sampling row i+1.
        k: K, with `flat_drafts`.
        scaled_logits: `logits` are already divided by the temperature, which then only marks greedy requests.

    Returns:
        new_tokens: [B, K+1] int32, padded with -1.
        num_new: [B] int32.
        status: [B] int32 `Status`. A flagged row emits nothing; the tokens before it stay.
        path: [B, K+1] int32, the sampling row that gave each token, padded with -1: the cache entries to keep.

    Example:
        >>> logits, tree = torch.eye(4)[[2, 0, 3, 1]], (torch.tensor([[1, 2, 3]]), torch.tensor([[-1, -1, 1]]))
        >>> greedy, seeds, seq_lens = torch.tensor([0.0]), torch.tensor([0]), torch.tensor([5])
        >>> verified = verify_tree(logits, torch.tensor([0, 4]), *tree, greedy, seeds, seq_lens)
        >>> verified.new_tokens.tolist(), verified.path.tolist()
        ([[2, 3, 1, -1]], [[0, 2, 3, -1]])
    """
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
