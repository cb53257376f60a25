import pytest
import torch

from tests.mutants.declare import mutant
from tests.ops.calls import MASKS, ROWS, banned, call, zeros

VALID = {**ROWS, **MASKS}
LAUNCHES = {"gpu": 2, "npu": 2}
WRONG_IN_64_BITS = [("cu_rows", [0, 2, 2**32 + 5]), ("mask_starts", [0, 2**63 - 1])]


@pytest.mark.parametrize(
    ("cu_rows", "mask_starts", "mask_rows"), [([0, 4, 5], [0, 4], [0, 1, 2, 3, 4]), ([0, 2, 4], [0, 4], [0, 1, 4, 5])]
)
def test_masks_have_their_own_offsets(device, cu_rows, mask_starts, mask_rows):
    args = {"cu_rows": cu_rows, "bitmask": [[~(1 << row)] for row in range(8)], "mask_starts": mask_starts}
    logits = call("apply_grammar_bitmask_", device, logits=zeros(cu_rows[-1], 8), **args)
    assert banned(logits) == [[row] for row in mask_rows]


def test_strided_mask_is_read_by_its_strides(device):
    bitmask = torch.tensor([[-1], [0], [1], [0]], dtype=torch.int32, device=device)[::2]
    logits = call(
        "apply_grammar_bitmask_", device, logits=zeros(2, 3), cu_rows=[0, 2], bitmask=bitmask, mask_starts=[0]
    )
    assert banned(logits) == [[], [1, 2]]


def test_tokens_past_the_last_mask_word_are_banned(device):
    logits = call(
        "apply_grammar_bitmask_", device, logits=zeros(1, 34), cu_rows=[0, 1], bitmask=[[-1]], mask_starts=[0]
    )
    assert banned(logits) == [[32, 33]]


def test_grammar_that_starts_after_a_draft_overrules_the_next(device):
    masks = {"bitmask": [[-1], [1 << 4], [-1]], "mask_starts": [0]}
    logits = zeros(3, 9)
    logits[0][8] = logits[1][5] = 1.0
    logits = call("apply_grammar_bitmask_", device, logits=logits, cu_rows=[0, 3], **masks)
    limit = call("grammar_reject_drafts", device, drafts=[[8, 5]], grammar_drafts=[[8, 5]], **masks)
    args = {"drafts": [[8, 5]], "temperature": [0.0], "seeds": [0], "seq_lens": [1], "num_acceptable": limit}
    assert call("verify_drafts", device, logits=logits, cu_rows=[0, 3], **args)[0] == [[8, 4, -1]]


@mutant("apply_grammar_bitmask_", "row_equals_plain_step")
def grammar_decided_once(call):
    """Every row of a request gets its first row's mask."""
    repeats = max(call.cu_rows.diff().tolist(), default=1)
    starts = torch.where(call.mask_starts < 0, -1, call.mask_starts * repeats)
    call.run(bitmask=call.bitmask.repeat_interleave(repeats, 0), mask_starts=starts)


@mutant("apply_grammar_bitmask_", "inputs_unchanged")
def store_past_row_end(call):
    """A vector store runs one lane past the end of a row."""
    call.run()
    rows, vocab = call.logits.shape
    if rows and vocab % 8 and call.logits.stride(0) > vocab and call.logits.stride(1) == 1:
        call.logits.as_strided((1,), (1,), call.logits.storage_offset() + vocab).fill_(-torch.inf)


@mutant("apply_grammar_bitmask_")
def masks_follow_logits_rows(call):
    """Mask rows are assumed to be laid out like the logits."""
    spare = call.bitmask.new_full((len(call.logits), call.bitmask.shape[1]), -1)
    starts = torch.where(call.mask_starts < 0, -1, call.first_sampling_rows)
    call.run(bitmask=torch.cat([call.bitmask, spare]), mask_starts=starts)


@mutant("apply_grammar_bitmask_", "any_width_or_strides")
def mask_strides_ignored(call):
    """Mask rows are assumed to be packed."""
    call.run(bitmask=call.bitmask.as_strided(call.bitmask.shape, (call.bitmask.shape[1], 1)))
