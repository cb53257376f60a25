"""Wrong values: an error before any write wherever values are checked, and no stray access where they are not."""

import re

import pytest
import torch

from tests.ops.calls import INF, NAN, VALID, as_tensors
from torch_specops import backends

BIG = 2**31 - 1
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
    ("append_tokens_", "slots", [1, 1]),
    ("append_tokens_", "lengths", [5, 3]),
    ("decode_step_", "slots", [1, 1]),
    ("decode_step_", "lengths", [5, 3]),
    ("decode_step_", "lengths", [3, 5]),
    ("decode_step_", "cu_rows", [0, 1, 5]),
    ("decode_step_", "bias_ids", [[1, 1], [3, 0]]),
    ("sample_drafts", "depths", [0, 1025, 1, 1, BIG]),
    ("update_draft_table_", "parents", [[-1], [0]]),
    ("update_draft_table_", "parents", [[-2], [BIG]]),
    ("verify_tree", "cu_rows", [0, 1, 5]),
    ("verify_drafts", "cu_rows", [0, 1, 5]),
    ("apply_penalties_", "cu_rows", [0, 1, 5]),
    ("apply_bad_words_", "cu_rows", [0, 1, 5]),
    ("apply_thinking_budget_", "cu_rows", [0, 1, 5]),
    ("check_stop", "num_generated", [4, 1]),
    ("check_stop", "num_generated", [BIG - 1, BIG - 1]),
    ("apply_logit_bias_", "token_ids", [[1, 1], [3, 0]]),
    ("token_logprobs", "token_ids", [[1, 2], [4, 0]]),
    ("token_logprobs", "token_ids", [[1, 2], [BIG, 0]]),
]
# Each would be valid if it were cut to 32 bits.
WRONG_IN_64_BITS = [
    ("append_tokens_", "new_tokens", [[3, 1], [2**32 + 2, 1]]),
    ("append_tokens_", "lengths", [2**32 + 3, 3]),
    ("ngram_propose", "slots", [2**32, 0]),
    ("apply_grammar_bitmask_", "cu_rows", [0, 2, 2**32 + 5]),
    ("apply_grammar_bitmask_", "mask_starts", [0, 2**63 - 1]),
]


def checks_values(device):
    return backends.CHECK_VALUES or backends.backend_for(torch.device(device).type) in ("cpu", "reference")


def run_wrong(op, name, args, device):
    overload = getattr(torch.ops.specops, op).default
    before = {key: value.clone() for key, value in args.items() if isinstance(value, torch.Tensor)}
    if checks_values(device):
        with pytest.raises(ValueError, match=rf"specops\.{op}: .*{re.escape(name)}"):
            overload(**args)
    else:
        # The result is unspecified; the backend's harness traps any access outside the arguments.
        overload(**args)
        before = {a.name: before[a.name] for a in overload._schema.arguments if a.name in before and not a.is_write}
    for key, value in before.items():
        torch.testing.assert_close(args[key], value, rtol=0, atol=0, equal_nan=True, msg=f"{key} was written")


@pytest.mark.parametrize("op", VALID)
def test_the_unspoilt_call_is_valid(op, device):
    args = as_tensors(VALID[op], device)
    results = getattr(torch.ops.specops, op)(**args)
    assert (results is None) == (op.endswith("_") and op != "decode_step_")


@pytest.mark.parametrize(("op", "name", "value"), WRONG, ids=lambda part: str(part).replace(" ", ""))
def test_wrong_value(op, name, value, device):
    run_wrong(op, name, as_tensors({**VALID[op], name: value}, device), device)


@pytest.mark.parametrize(("op", "name", "value"), WRONG_IN_64_BITS, ids=lambda part: str(part).replace(" ", ""))
def test_wrong_value_beyond_int32(op, name, value, device):
    run_wrong(op, name, as_tensors({**VALID[op], name: value}, device, torch.int64), device)
