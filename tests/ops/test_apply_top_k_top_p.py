import pytest
import torch

from tests.mutants.declare import mutant
from tests.ops.calls import FILTERS, ROWS, banned, call

VALID = {**ROWS, **FILTERS, "temperature": [1.0, 1.0], "param_slots": [1, 0]}
LAUNCHES = {"gpu": 4, "npu": 2}


@pytest.mark.parametrize("int_dtype", [torch.int32, torch.int64])
def test_each_request_keeps_its_own_cuts(device, int_dtype):
    args = {
        "logits": [[3.0, 2.0, 1.0]] * 4,
        "cu_rows": [0, 2, 3, 4],
        "temperature": [1.0, 1.0, 0.0],
        "top_k": [1, 2, 1],
    }
    assert banned(call("apply_top_k_top_p_", device, int_dtype, **args)) == [[1, 2], [1, 2], [2], []]


def test_equal_logits_are_cut_together(device):
    args = {"logits": [[1.0, 2.0, 1.0, 0.0]] * 3, "cu_rows": [0, 1, 2, 3], "temperature": [1.0] * 3}
    logits = call("apply_top_k_top_p_", device, **args, top_k=[2, 0, 0], top_p=[1.0, 0.6, 0.0])
    assert banned(logits) == [[3], [3], [0, 2, 3]]


@mutant("apply_top_k_top_p_")
def min_p_after_top_p(call):
    """Min-p is applied after top-p, not before."""
    call.run(min_p=None)
    call.run(top_k=None, top_p=None)


@mutant("apply_top_k_top_p_")
def top_k_truncated_to_int32(call):
    """`top_k` is truncated to 32 bits."""
    call.run(top_k=None if call.top_k is None else call.top_k.int())


@mutant("apply_top_k_top_p_")
def top_p_in_bfloat16(call):
    """`top_p` is rounded to bf16."""
    call.run(top_p=None if call.top_p is None else call.top_p.bfloat16())
