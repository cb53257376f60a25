"""`warmup`'s calls, run by the host's kernels, which check every value. tests/gpu sees that they cover every kernel."""

import importlib

import pytest
import torch

from torch_specops import _C, warmup
from torch_specops.ops import OP_NAMES


@pytest.fixture
def calls(monkeypatch):
    seen, run = [], _C.run
    monkeypatch.setattr(importlib.import_module("torch_specops.warmup"), "backend_for", lambda device: "triton")
    monkeypatch.setattr(_C, "run", lambda op, args, *rest: seen.append((op, args)) or run(op, args, *rest))
    return seen


def test_every_op_gets_valid_calls_of_the_given_dtypes(calls):
    warmup("cpu", torch.float16, draft_dtype=torch.bfloat16, parameter_dtype=torch.float64, fields=[torch.ones(2, 3)])
    assert {op for op, _ in calls} == set(OP_NAMES)
    expected = {"logits": torch.float16, "logprobs": torch.float16, "beam_scores": torch.float32}
    expected |= dict.fromkeys(("draft_probs", "draft_logits"), torch.bfloat16)
    expected |= dict.fromkeys(("temperature", "top_p", "min_p", "repetition", "bias"), torch.float64)
    given = {(name, args[name].dtype) for _, args in calls for name in expected if args.get(name) is not None}
    # An op whose float parameters are all optional also gets the kernels of a call that leaves them out.
    assert given == {*expected.items(), ("temperature", torch.float32), ("repetition", torch.float32)}
    in_fp32 = {op for op, args in calls for name in expected if getattr(args.get(name), "dtype", 0) == torch.float32}
    assert in_fp32 == {"apply_penalties_", "token_logprobs", "tree_propose", "beam_candidates"}


@pytest.mark.parametrize("op", ["verify_drafts", "decode_step_"])
@pytest.mark.parametrize("draft_dtype", [None, torch.float32])
def test_each_kind_of_draft_meets_aligned_and_odd_rows(op, draft_dtype, calls):
    warmup("cpu", torch.bfloat16, draft_dtype=draft_dtype, ops=[op])
    kinds = [(False, False), *([(True, False), (False, True)] if draft_dtype else [])]
    made = [
        (a["draft_probs"] is not None, a["draft_logits"] is not None, a["logits"].shape[1] % 8 == 0) for _, a in calls
    ]
    assert sorted(made) == sorted((*kind, aligned) for kind in kinds for aligned in (False, True))
