"""Launch counts, grids and traffic. The plugin itself fails any call whose launcher reads a tensor on the host."""

from unittest import mock

import pytest
import torch

from tests.gpu.interpreter import call
from tests.gpu.limits import LAUNCHES
from tests.ops.calls import VALID, as_tensors
from torch_specops import backends, testing, warmup
from torch_specops.bench import BUILDERS, SyntheticData
from torch_specops.triton_kernels import entry, grid


@pytest.fixture(autouse=True)
def _real_grids(monkeypatch):
    monkeypatch.setattr(call, "vary_grid", False)


@pytest.mark.parametrize("op", testing.OPS)
def test_number_of_launches(op):
    getattr(torch.ops.specops, op)(**as_tensors(VALID[op], "cpu"))
    assert len(call.launches) == LAUNCHES[op] <= (3 if op == "apply_top_k_top_p_" else 2)


def grids_of(op, args, **outputs):
    """The programs of each launch, without running any."""
    defaults = {each.name: each.default_value for each in getattr(torch.ops.specops, op).default._schema.arguments}
    with mock.patch.object(grid, "launch") as launch:
        entry.launcher_of(op)(defaults | args | outputs)
    return [each.args[1] for each in launch.call_args_list]


def test_one_request_is_split_over_many_programs():
    data = SyntheticData(num_drafts=0, history_length=32_768)
    for name in ("apply_grammar_bitmask_", "apply_min_tokens_", "apply_top_k_top_p_, both", "token_logprobs"):
        workload = BUILDERS[name](data, 1, "cpu", torch.bfloat16)
        assert grids_of(workload.op, workload.args)[0] >= 32, name
    history = BUILDERS["ngram_propose"](data, 1, "cpu", torch.bfloat16).args
    assert grids_of("ngram_propose", history, drafts=torch.empty(1, 0)) == [32, 1]
    assert grids_of("apply_penalties_", BUILDERS["apply_penalties_"](data, 1, "cpu", torch.bfloat16).args) == [16, 64]


@pytest.mark.parametrize(("items", "parts"), [(1, 2**31), (2**31 - 1, 1), (2**31 - 1, 4096), (5000, 4096)])
def test_grids_stay_within_both_vendors_limits(items, parts):
    with mock.patch.object(grid, "launch") as launch:
        grid.launch_split(None, items, grid.splits_for(items, parts), {})
    assert 0 < launch.call_args.args[1] * 1024 < 2**32


@pytest.mark.parametrize(("with_probs", "passes"), [(False, 1), (True, 2)])
def test_verify_reads_each_logit_once_or_twice_and_keeps_only_block_summaries(with_probs, passes):
    rows, vocab = 2, 16_384
    args = {"logits": torch.randn(rows, vocab).bfloat16(), "cu_rows": [0, rows], "drafts": [[0]], "temperature": [1.0]}
    probs = {"draft_probs": torch.eye(1, vocab)[None]} if with_probs else {}
    torch.ops.specops.verify_drafts(**as_tensors(args | probs | {"seeds": [0], "seq_lens": [0]}, "cpu"))
    # The draft is rejected, so only the first row is read again: its winning block, and its residual if there is one.
    # Each program that shares the residual also reads the draft's logit.
    assert call.loads["bf16"] == (rows + passes - 1) * vocab + 256 + 4 * with_probs
    scratch = sum(region.tensor.nbytes for region in call.memory.regions if region.name.startswith("scratch"))
    assert scratch == rows * vocab // 256 * 8 + 16
    assert [programs for _, programs in call.launches] == [8, 4 if with_probs else 1]


def test_specops_check_raises_the_hosts_error_before_any_launch(monkeypatch):
    monkeypatch.setattr(backends, "CHECK_VALUES", True)
    call.launches = []
    with pytest.raises(ValueError, match=r"specops\.ngram_propose: .*lengths"):
        torch.ops.specops.ngram_propose(**as_tensors(VALID["ngram_propose"] | {"lengths": [6, 3]}, "cpu"))
    assert call.launches == []


def test_cpu_tensors_need_the_interpreter(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "0")
    with pytest.raises(RuntimeError, match="TRITON_INTERPRET=1"):
        torch.ops.specops.ngram_propose(**as_tensors(VALID["ngram_propose"], "cpu"))


def test_warmup_makes_only_valid_calls(monkeypatch):
    monkeypatch.setattr(backends, "CHECK_VALUES", True)
    warmup("cpu", torch.float16, draft_dtype=torch.float32, parameter_dtype=torch.float64, fields=[torch.ones(2, 3)])
    assert [name for name, _ in call.launches] == ["summarise_targets_kernel", "walk_drafts_kernel"]
    with pytest.raises(ValueError, match="no op named verify;"):
        warmup("cpu", torch.float16, ops=["verify"])
