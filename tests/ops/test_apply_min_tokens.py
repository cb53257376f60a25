import itertools

import pytest
import torch

from tests.mutants.declare import mutant
from tests.mutants.shared import without_prompt_rows
from tests.ops.calls import INF, ROWS, STOPS, banned, call, zeros

VALID = {**ROWS, **STOPS, "num_stop_ids": [1, 2], "param_slots": [1, 0]}
LAUNCHES = {"gpu": 2, "npu": 2}


def masked_rows(device, cu_rows, int_dtype=torch.int32, **args):
    args = {"logits": zeros(cu_rows[-1], 3), "cu_rows": cu_rows, "stop_ids": [[2]] * (len(cu_rows) - 1), **args}
    return [row for row, ids in enumerate(banned(call("apply_min_tokens_", device, int_dtype, **args))) if ids == [2]]


def test_min_tokens_skips_prompt_rows(device):
    assert masked_rows(device, [0, 4, 5], num_generated=[0, 0], min_tokens=[0, 5], num_prompt_rows=[3, 0]) == [4]


@pytest.mark.parametrize("order", list(itertools.permutations(["prefill", "chunk", "decode"])))
def test_min_tokens_with_prefill_and_decode_in_any_order(device, order):
    rows, prompt_rows, min_tokens = zip(
        *({"prefill": (4, 3, 0), "chunk": (2, 2, 5), "decode": (1, 0, 5)}[kind] for kind in order), strict=True
    )
    cu_rows = [0, *itertools.accumulate(rows)]
    args = {"num_generated": [0] * 3, "min_tokens": list(min_tokens), "num_prompt_rows": list(prompt_rows)}
    assert masked_rows(device, cu_rows, **args) == [cu_rows[order.index("decode")]]


@pytest.mark.parametrize("int_dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize(
    ("generated", "drafts", "expected"), [(1, 5, [0, 1]), (1, 3, [0, 1]), (1, 1, [0, 1]), (0, 0, [0]), (3, 2, [])]
)
def test_min_tokens_counts_each_rows_own_position(device, int_dtype, generated, drafts, expected):
    assert masked_rows(device, [0, drafts + 1], int_dtype, num_generated=[generated], min_tokens=[3]) == expected


def test_min_tokens_lets_a_finished_grammar_end(device):
    logits = [[-INF, -INF, 0.0], [-INF, 0.0, 0.0]]
    args = {"cu_rows": [0, 2], "num_generated": [0], "min_tokens": [9], "stop_ids": [[2]]}
    assert banned(call("apply_min_tokens_", device, logits=logits, **args)) == [[0, 1], [0, 2]]


@pytest.mark.parametrize(
    ("dtype", "masked_in"),
    [(torch.float32, torch.bfloat16), *((each, each) for each in (torch.float32, torch.float16, torch.bfloat16))],
    ids=str,
)
def test_the_stop_id_survives_in_a_row_masked_with_finfo_min(dtype, masked_in, device):
    logits = torch.full((2, 300), torch.finfo(masked_in).min, dtype=masked_in)
    # In the second row one other token lies just above the mask.
    logits[:, 2], logits[1, 299] = 0.0, 0.99 * torch.finfo(masked_in).min
    stops = {"num_generated": [0], "min_tokens": [5], "stop_ids": [[2]]}
    assert banned(call("apply_min_tokens_", device, logits=logits.to(dtype), cu_rows=[0, 2], **stops)) == [[], [2]]


@mutant("apply_min_tokens_", "row_equals_plain_step")
def min_tokens_on_bonus_row(call):
    """The bonus row is masked whenever the first row is."""
    masked = call.logits.clone()
    call.run(logits=masked, min_tokens=torch.where(call.num_generated < call.min_tokens, 2**63 - 1, 0))
    call.run()
    bonus_rows = (call.cu_rows[1:] - 1)[call.cu_rows[1:] > call.first_sampling_rows]
    call.logits[bonus_rows] = masked[bonus_rows]


@mutant("apply_min_tokens_")
def min_tokens_one_row_too_many(call):
    """Stop ids are still banned when exactly `min_tokens` have been generated."""
    call.run(num_generated=call.num_generated - 1)


@mutant("apply_min_tokens_")
def finished_grammar_cannot_end(call):
    """Stop ids are banned even when nothing else is left."""
    widened = torch.nn.functional.pad(call.logits, (0, 1))
    call.run(logits=widened, stop_ids=call.stop_ids.masked_fill(call.stop_ids >= call.logits.shape[1], -1))
    call.logits.copy_(widened[:, :-1])


@mutant("apply_min_tokens_")
def negative_stop_id_wraps(call):
    """Stop id -1 bans the last token."""
    call.run(stop_ids=call.stop_ids.masked_fill(call.stop_ids == -1, call.logits.shape[1] - 1))


@mutant("apply_min_tokens_")
def min_tokens_with_prompt_rows(call):
    """The row cursor does not skip prompt-logprob rows."""
    call.run(**without_prompt_rows(call))


@mutant("apply_min_tokens_", "row_equals_plain_step")
def index_taken_for_depth(call):
    """A node's row number counts as the tokens that it has generated."""
    call.run(parents=None, drafts=None)
