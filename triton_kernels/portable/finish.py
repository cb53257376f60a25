"""The last launch of the step: for each request, walk, stop, keep the path's tokens and scores, and append."""

import torch
import triton.language as tl

from torch_specops.triton_kernels.portable.append_tokens import append_tokens_kernel
from torch_specops.triton_kernels.portable.check_stop import find_stop_kernel
from torch_specops.triton_kernels.portable.fuse import fuse
from torch_specops.triton_kernels.portable.lanes import LANES, lanes, load_if, pad_results, store_if
from torch_specops.triton_kernels.portable.launch import Call, unspecialized
from torch_specops.triton_kernels.portable.plan import FIRST, planned
from torch_specops.triton_kernels.portable.stop import new_stop_rules, stop_rules_kernel
from torch_specops.triton_kernels.portable.values import INF, row_of
from torch_specops.triton_kernels.portable.walk import walk_kernel


def prepare_scores(call: Call) -> None:
    """Scratch for the logprobs of each row's own token, since the path is not known while rows are sampled."""
    scored, top_n = call["top_n"] is not None, call["top_n"] or 0
    rows = call["num_rows"] if scored else 0
    call.set(scored=scored, top_n=top_n)
    call.scratch("row_logprobs", rows, dtype=torch.float32)
    call.scratch("row_ranks", rows)
    call.scratch("row_top_ids", rows, top_n)
    call.scratch("row_top_logprobs", rows, top_n, dtype=torch.float32)


def finish_step(call: Call) -> None:
    call.set(num_generated=None)
    new_stop_rules(call)
    call.launch(finish_step_kernel, call["batch"], writes=("tokens", "lengths"))


@unspecialized
def drop_stopped_kernel(new_tokens, path, num_kept, k, batch):
    """A program replaces a request's tokens after its stop, and their rows, with -1."""
    for request in range(tl.program_id(0), batch, tl.num_programs(0)):
        kept = tl.load(num_kept + request)
        pad_results(row_of(new_tokens, k + 1, request), row_of(path, k + 1, request), -1, kept, k + 1)


@unspecialized
def copy_scores_kernel(
    token_logprobs, token_logprobs_width, ranks, top_ids, top_logprobs, top_n,
    row_logprobs, row_ranks, row_top_ids, row_top_logprobs, path, plan, batch,
):  # fmt: skip
    """A program copies the logprobs of the rows on a request's path to the results."""
    width = token_logprobs_width
    for request in range(tl.program_id(0), batch, tl.num_programs(0)):
        first, own = planned(plan, request, FIRST), tl.cast(request, tl.int64) * width
        for base in range(0, width * (top_n + 1), LANES):
            # Place 0 of each entry is the token's own, and the others are the likeliest tokens'.
            j, place = (base + lanes()) // (top_n + 1), (base + lanes()) % (top_n + 1) - 1
            node = load_if(path + (own + j), j < width)
            is_own, is_listed, row = (j < width) & (place < 0), (j < width) & (place >= 0), first + node
            store_if(token_logprobs + (own + j), load_if(row_logprobs + row, is_own & (node >= 0)), is_own)
            store_if(ranks + (own + j), tl.where(node < 0, -1, load_if(row_ranks + row, is_own & (node >= 0))), is_own)
            token = load_if(row_of(row_top_ids, top_n, row) + place, is_listed & (node >= 0))
            logprob = load_if(row_of(row_top_logprobs, top_n, row) + place, is_listed & (node >= 0))
            store_if(row_of(top_ids, top_n, own + j) + place, tl.where(node < 0, -1, token), is_listed)
            store_if(row_of(top_logprobs, top_n, own + j) + place, tl.where(node < 0, -INF, logprob), is_listed)


finish_step_kernel = fuse(
    "finish_step_kernel",
    walk_kernel,
    stop_rules_kernel,
    find_stop_kernel,
    drop_stopped_kernel,
    copy_scores_kernel,
    (append_tokens_kernel, {"num_new": "num_kept"}),
)
