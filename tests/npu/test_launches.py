"""How many launches each op makes, how often the step reads the caller's logits, and its scratch."""

import pytest
import torch

from tests.npu.launches import launched
from tests.ops.calls import as_tensors
from tests.ops.catalogue import NPU_LAUNCHES, VALID
from tests.ops.scratch import STEPS, bookkeeping, scratch_bytes
from torch_specops.csrc_npu.spec_info_filter import FIELDS
from torch_specops.csrc_npu.tiles import TILE
from torch_specops.triton_kernels.portable.launch import Call


@pytest.mark.parametrize("op", VALID)
def test_launches_with_every_control_on(op):
    assert len(launched(op, as_tensors(VALID[op], "cpu"))) == NPU_LAUNCHES[op]


@pytest.mark.parametrize(("fields", "launches"), [(0, 1), (FIELDS, 1), (FIELDS + 1, 2)])
def test_fields_share_a_launch(fields, launches):
    args = as_tensors(VALID["spec_info_filter"] | {"fields": [[10, 20]] * fields}, "cpu")
    assert len(launched("spec_info_filter", args)) == launches


@pytest.mark.parametrize("top_n", [None, 2])
def test_after_its_dense_pass_the_step_reads_only_the_tiles_that_logprobs_need(top_n, monkeypatch):
    logits = torch.cat([torch.tensor(VALID["decode_step_"]["logits"]), torch.full((5, 3 * TILE.value), -9.0)], 1)

    def step():
        args = as_tensors(VALID["decode_step_"] | {"logits": logits, "top_n": top_n}, "cpu")
        return torch.ops.specops.decode_step_(**args)

    expected, run, spoiled = step(), Call.run, logits[:, 0 if top_n is None else TILE.value :]

    def run_and_spoil(call, kernel, *rest):
        run(call, kernel, *rest)
        if kernel.__name__ == "edit_rows_kernel":
            spoiled.fill_(99.0)

    monkeypatch.setattr(Call, "run", run_and_spoil)
    torch.testing.assert_close(step(), expected, rtol=0, atol=0)
    assert (spoiled == 99.0).all() and expected[1].all()


@pytest.mark.parametrize("args", STEPS)
def test_the_steps_scratch_is_one_fp32_copy_of_the_logits(args):
    beyond = scratch_bytes(lambda own: Call(own, 48, 48), "csrc_npu", args) - 4 * args["logits"].numel()
    assert 0 < beyond <= bookkeeping(args) + 2048 * len(args["logits"])
