import pytest
import torch

from tests.mutants.declare import mutant
from tests.ops.calls import call

VALID = {
    "cu_rows": [0, 2, 5],
    "num_acceptable": [0, 0],
    "num_rows": 5,
    "num_prompt_rows": [0, 1],
}
LAUNCHES = {"gpu": 2, "npu": 2}


@pytest.mark.parametrize(
    ("cu_rows", "num_acceptable", "expected"),
    [([0, 4, 8], [0, 3], [1, 2, 3]), ([0, 4, 8], [2, 3], [3]), ([0, 3, 7], [1, 0], [2, 4, 5, 6])],
)
def test_invalid_rows_follow_the_devices_offsets(device, cu_rows, num_acceptable, expected):
    invalid = call("grammar_invalid_drafts", device, cu_rows=cu_rows, num_acceptable=num_acceptable, num_rows=8)
    assert [row for row, flag in enumerate(invalid) if flag] == expected


@mutant("grammar_invalid_drafts")
def flags_follow_scheduled_rows(call):
    """Rows are flagged as if every request had kept as many drafts as the longest."""
    widest = max(call.cu_rows.diff().tolist(), default=0)
    scheduled = torch.arange(len(call.cu_rows)) * widest
    return call.run(cu_rows=scheduled, num_rows=int(scheduled[-1]) + call.num_rows)[: call.num_rows]
