"""Wrong values: an error before any write wherever values are checked, and no stray access where they are not."""

import pytest
import torch

from tests.ops.calls import BIG, INF, NAN, as_tensors, call
from tests.ops.catalogue import VALID, declared
from tests.ops.wrong import run_wrong

# Each applies to every op that has the argument.
WRONG_ANYWHERE = {
    "cu_rows": [[1, 2, 5], [0, 3, 2], [0, 2, 6], [0, -BIG, 5], [0, 2, BIG]],
    "num_prompt_rows": [[0, 4], [0, -1], [-BIG, BIG]],
    "slots": [[1, 2], [BIG, 0]],
    "param_slots": [[1, 2], [BIG, 0]],
    "lengths": [[6, 3], [-1, 3], [BIG, -BIG]],
    "prompt_lengths": [[4, 1], [-1, 1], [BIG, -BIG]],
    "num_new": [[2, 3], [2, -1], [BIG, 1]],
    "num_generated": [[-1, 1], [1, -BIG]],
    "num_stop_ids": [[3, 1], [-1, 1], [BIG, BIG]],
    "num_ids": [[3, 1], [-1, 1], [BIG, BIG]],
    "num_bias_ids": [[3, 1], [-1, 1]],
    "num_allowed_ids": [[4, 1], [-1, 1]],
    "word_starts": [[4, 1], [BIG, -BIG]],
    "turn_starts": [[4, 0], [BIG, -BIG]],
    "start_marker": [[[4], [3]]],
    "end_marker": [[[-1], [0]], [[0], [BIG]]],
    "forced_ending": [[[1, 2], [0, 2]], [[4, 0], [BIG, 0]]],
    "num_tokens": [[2, 3], [2, -1]],
    "num_words": [[3, 1], [-1, 1], [BIG, BIG]],
    "num_acceptable": [[0, -1]],
    "mask_starts": [[0, 3], [0, 4], [0, BIG]],
    "temperature": [[-1.0, 1.0], [NAN, 1.0], [INF, 1.0]],
    "top_p": [[1.5, 0.5], [-0.5, 0.5], [NAN, 0.5]],
    "min_p": [[1.5, 0.5], [-0.5, 0.5], [NAN, 0.5]],
    "seq_lens": [[3, -1]],
    "stop_lengths": [[[3], [2]], [[-1], [2]], [[BIG], [BIG]]],
    "vocab_offsets": [[0, 9, 9, 9, 9], [4, 3, 2, 1, 0], [-BIG, -BIG, BIG, -BIG, BIG]],
    "repetition": [[0.0, 1.0], [-1.0, 1.0], [NAN, 1.0]],
    "frequency": [[INF, 0.0]],
    "presence": [[NAN, 0.0]],
    "bias": [[[NAN, 0.0], [0.0, 0.0]], [[INF, 0.0], [0.0, 0.0]]],
    "word_offsets": [[[0, 2, 1]] * 2, [[0, 1, 4]] * 2, [[-1, 1, 3]] * 2, [[-BIG, BIG, BIG]] * 2],
}
WRONG = [
    *(
        (op, name, value * (len(args[name]) // len(value)))
        for op, args in VALID.items()
        for name, values in WRONG_ANYWHERE.items()
        if name in args
        for value in values
    ),
    *((op, *each) for op, own in declared("WRONG", ()).items() for each in own),
]
WRONG_IN_64_BITS = [(op, *each) for op, own in declared("WRONG_IN_64_BITS", ()).items() for each in own]


@pytest.mark.parametrize("op", VALID)
def test_the_unspoilt_call_is_valid(op, device):
    args = as_tensors(VALID[op], device)
    results = getattr(torch.ops.specops, op)(**args)
    assert (results is None) == (op.endswith("_") and op not in ("decode_step_", "commit_inputs_"))


@pytest.mark.parametrize(("op", "name", "value"), WRONG, ids=lambda part: str(part).replace(" ", ""))
def test_wrong_value(op, name, value, device):
    run_wrong(op, name, as_tensors({**VALID[op], name: value}, device), device)


@pytest.mark.parametrize(("op", "name", "value"), WRONG_IN_64_BITS, ids=lambda part: str(part).replace(" ", ""))
def test_wrong_value_beyond_int32(op, name, value, device):
    run_wrong(op, name, as_tensors({**VALID[op], name: value}, device, torch.int64), device)


@pytest.mark.parametrize("op", ["apply_grammar_bitmask_", "decode_step_"])
@pytest.mark.parametrize("wrong", [4, -3, BIG, -BIG, 2**32, 2**32 - 1])
def test_a_wrong_mask_row(op, wrong, device):
    args = VALID[op] | {"mask_starts": None, "mask_rows": [[0, 1], [2, wrong]]}
    run_wrong(op, "mask_rows", as_tensors(args, device, torch.int64), device)


@pytest.mark.parametrize("op", ["apply_grammar_bitmask_", "decode_step_"])
def test_masks_come_in_just_one_form(op, device):
    with pytest.raises(ValueError, match="mask_starts and mask_rows say the same thing"):
        call(op, device, **VALID[op], mask_rows=[[0, 1], [2, 3]])
    with pytest.raises(ValueError, match="missing: mask_starts, or mask_rows"):
        call(op, device, **VALID[op] | {"mask_starts": None})
