"""Three launches: plan; block statistics; sample and verify each row, whereupon a request's last program walks it.

Block verification makes the last launch three times.
"""

from typing import Any

import triton.language as tl

from torch_specops.triton_kernels.block_stats import block_stats_kernel, new_block_stats
from torch_specops.triton_kernels.portable.acceptance import (
    AFTER,
    BEFORE,
    DECIDING,
    launches_of,
    prepare_acceptance,
    settle_blocks_kernel,
)
from torch_specops.triton_kernels.portable.fuse import fuse
from torch_specops.triton_kernels.portable.launch import Call, unspecialized
from torch_specops.triton_kernels.portable.plan import PENDING, REQUEST, cell, plan_rows, planned
from torch_specops.triton_kernels.portable.walk import prepare_walk, walk
from torch_specops.triton_kernels.sample_and_verify import proposal_stats_kernel, reject_drafts_kernel, sample_kernel
from torch_specops.triton_kernels.tiles import launch_over_tiles, set_alignment


def verify_drafts(call: Call) -> None:
    if call["batch"] == 0:
        return
    prepare_walk(call)
    call.alias(lengths="seq_lens")
    plan_rows(call, "seeds")
    launch_both_stats(call)
    launch_sampling(call, verify_kernel, verify_proposals_kernel, max(call["num_rows"], 1))


def launch_sampling(call: Call, plain: Any, with_proposals: Any, items: int) -> None:
    if call["proposal"] is None:
        return call.launch(plain, items, warps=8)
    prepare_acceptance(call)
    for values in launches_of(call):
        call.set(**values)
        call.launch(with_proposals, items, warps=8)


def launch_both_stats(call: Call) -> None:
    new_block_stats(call)
    new_block_stats(call, "proposal_stats", call["from_logits"])
    set_alignment(call, "logits", "proposal")
    launch_over_tiles(call, both_stats_kernel if call["from_logits"] else block_stats_kernel)


@unspecialized
def walk_when_done_kernel(new_tokens, path, num_new, status, k, verdicts, plan, num_rows, batch):
    """A program counts down its row's request, and the one that reaches zero walks it.

    Each request is counted down once more, so that one without rows is walked too.
    """
    for index in range(tl.program_id(0), num_rows + batch, tl.num_programs(0)):
        request = index - num_rows
        if request < 0:
            request = planned(plan, index, REQUEST)
        # This releases the results that this program wrote, and acquires those of the programs before it.
        if tl.atomic_add(cell(plan, request, PENDING), -1, sem="acq_rel") == 1:
            walk(new_tokens, path, num_new, status, k, verdicts, plan, request)


DECIDING_STAGES = (reject_drafts_kernel, DECIDING), (settle_blocks_kernel, AFTER)
both_stats_kernel = fuse("both_stats_kernel", block_stats_kernel, proposal_stats_kernel)
verify_kernel = fuse("verify_kernel", sample_kernel, walk_when_done_kernel)
verify_proposals_kernel = fuse(
    "verify_proposals_kernel", (sample_kernel, BEFORE), *DECIDING_STAGES, (walk_when_done_kernel, AFTER)
)
