import pytest
import torch

from tests.mutants.declare import mutant
from tests.ops.calls import BIG, MASKS, ROWS, as_tensors, banned, call, zeros
from tests.ops.wrong import run_wrong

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


def test_rows_name_their_masks_in_any_order_or_all_or_nothing(device):
    args = {"cu_rows": [0, 3, 5], "bitmask": [[0b110], [0b101]], "mask_rows": [[1, -2, 0], [-1, 1, BIG]]}
    logits = call("apply_grammar_bitmask_", device, logits=zeros(5, 3), **args)
    assert banned(logits) == [[1], [0, 1, 2], [0], [], [1]]


def test_a_tree_under_mask_rows_may_limit_its_depth(device):
    step = {"logits": torch.eye(4)[[2, 0, 3, 1]], "cu_rows": [0, 4], "temperature": [0.0], "seeds": [0]}
    step |= {"tokens": [[3, 0, 0, 0, 0]], "lengths": [1], "prompt_lengths": [1]}
    step |= {"min_tokens": [0], "max_tokens": [9], "stop_ids": [[-1]], "drafts": [[1, 2, 1]], "parents": [[-1, -1, 1]]}
    step |= {"bitmask": [[0b0010], [0b0100]], "mask_rows": [[1, -2, 0, 1]]}
    assert call("decode_step_", device, **step)[0] == [[2, 1, 2, -1]]
    assert call("decode_step_", device, num_acceptable=[1], **step)[0] == [[2, 1, -1, -1]]


def test_too_few_mask_rows(device):
    args = as_tensors(VALID | {"mask_starts": None, "mask_rows": [[0], [1]]}, device)
    run_wrong("apply_grammar_bitmask_", "mask_rows", args, device)


@mutant("apply_grammar_bitmask_")
def dead_row_allows_all(call):
    """Any negative mask row is taken for no grammar."""
    call.run(mask_rows=None if call.mask_rows is None else call.mask_rows.clamp(min=-1))


@mutant("apply_grammar_bitmask_", "row_equals_plain_step")
def grammar_decided_once(call):
    """Every row of a request gets its first row's mask."""
    if call.mask_rows is not None:
        return call.run(mask_rows=call.mask_rows[:, :1].expand_as(call.mask_rows))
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
    if call.mask_starts is None:
        return call.run()
    spare = call.bitmask.new_full((len(call.logits), call.bitmask.shape[1]), -1)
    starts = torch.where(call.mask_starts < 0, -1, call.first_sampling_rows)
    call.run(bitmask=torch.cat([call.bitmask, spare]), mask_starts=starts)


@mutant("apply_grammar_bitmask_", "any_width_or_strides")
def mask_strides_ignored(call):
    """Mask rows are assumed to be packed."""
    call.run(bitmask=call.bitmask.as_strided(call.bitmask.shape, (call.bitmask.shape[1], 1)))
