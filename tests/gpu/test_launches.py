"""Launch counts, grids and traffic. The plugin itself fails any call whose launcher reads a tensor on the host."""

import gc
import itertools
import weakref
from unittest import mock

import pytest
import torch
import triton
from triton.runtime.interpreter import InterpretedFunction

from tests.gpu.interpreter import call
from tests.ops.calls import as_tensors
from tests.ops.catalogue import GPU_LAUNCHES, VALID
from tests.ops.scratch import STEPS, bookkeeping, scratch_bytes
from torch_specops import backends, testing, warmup
from torch_specops.bench import BUILDERS, SyntheticData
from torch_specops.ops import OPS
from torch_specops.triton_kernels import launches
from torch_specops.triton_kernels.portable.launch import launcher_in


@pytest.fixture(autouse=True)
def _real_grids(monkeypatch):
    monkeypatch.setattr(call, "vary_grid", False)


@pytest.mark.parametrize("op", testing.OPS)
def test_number_of_launches(op):
    getattr(torch.ops.specops, op)(**as_tensors(VALID[op], "cpu"))
    assert len(call.launches) == GPU_LAUNCHES[op]


def recorded(op, args):
    """The call after its launcher ran, and a stand-in for every compiled kernel, which runs nothing."""
    declared, compiled = OPS[op], mock.Mock()
    args = declared.bind((), args)
    results = declared.fake(**args)
    args |= zip(declared._check(args)[1], results if isinstance(results, tuple) else [results], strict=False)
    launcher = launcher_in(op, "torch_specops.triton_kernels", "torch_specops.triton_kernels.portable")
    with mock.patch.object(InterpretedFunction, "run", return_value=compiled):
        launcher(made := launches.GpuCall(args))
    return made, compiled


def grids_of(name, data):
    workload = BUILDERS[name](data, 1, "cpu", torch.bfloat16)
    return [launch.programs for launch in recorded(workload.op, workload.args)[0].launches]


def test_one_request_is_split_over_many_programs():
    data = SyntheticData(num_drafts=0, history_length=32_768)
    for name in ("apply_grammar_bitmask_", "apply_min_tokens_", "apply_top_k_top_p_, both", "token_logprobs"):
        assert grids_of(name, data)[1] >= 32, name
    assert grids_of("ngram_propose", data) == [32, 1]
    assert grids_of("apply_penalties_", data) == [1, 16, 64]


@pytest.mark.parametrize(("items", "parts"), [(1, 2**31), (2**31 - 1, 1), (2**31 - 1, 4096), (5000, 4096)])
def test_grids_stay_within_both_vendors_limits(items, parts):
    made = launches.GpuCall({"any": torch.empty(0)})
    assert 0 < made.programs_for(items, made.splits_for(items, parts)) * 1024 < 2**32


@pytest.mark.parametrize("op", testing.OPS)
def test_a_replay_passes_what_a_fresh_launch_would(op):
    first, compiled = recorded(op, as_tensors(VALID[op], "cpu"))
    second, _ = recorded(op, as_tensors(VALID[op], "cpu"))
    with mock.patch.object(triton.runtime, "driver"):
        first.replay()(second.args, torch.device("cpu"))
    scratch = {}
    for replayed, fresh in zip(compiled.run.call_args_list, second.launches, strict=True):
        assert replayed.args[:3] == (fresh.programs, 1, 1)
        for got, (parameter, value) in zip(replayed.args[9:], fresh.bound.items(), strict=True):
            name = second.aliases.get(parameter, parameter)
            if not torch.is_tensor(value):
                assert got == value, parameter
            elif name in second.args or second[name] is None:
                assert got == value.data_ptr(), parameter
            else:
                assert scratch.setdefault(name, (got, got + value.nbytes))[0] == got, parameter
    assert all(end <= start for (_, end), (start, _) in itertools.pairwise(sorted(scratch.values())))


def test_a_replay_keeps_its_kernels_loaded():
    """Triton unloads a kernel that nothing refers to, as when two threads compile it and its cache keeps the other."""

    class Compiled:
        run = function = packed_metadata = None

    made, _ = recorded("ngram_propose", as_tensors(VALID["ngram_propose"], "cpu"))
    made.launches = [launch._replace(compiled=Compiled()) for launch in made.launches]
    replay, kernels = made.replay(), [weakref.ref(launch.compiled) for launch in made.launches]
    del made
    gc.collect()
    assert [kernel() is not None for kernel in kernels] == [True, True]
    del replay
    assert [kernel() for kernel in kernels] == [None, None]


@pytest.mark.parametrize("with_probs", [False, True])
def test_verify_reads_each_logit_once_and_a_rejected_row_twice(with_probs):
    rows, vocab = 2, 16_384
    args = {"logits": torch.randn(rows, vocab).bfloat16(), "cu_rows": [0, rows], "drafts": [[0]], "temperature": [1.0]}
    probs = {"draft_probs": torch.eye(1, vocab)[None]} if with_probs else {}
    torch.ops.specops.verify_drafts(**as_tensors(args | probs | {"seeds": [0], "seq_lens": [0]}, "cpu"))
    # Each draw reads its winning block again. A rejection reads the draft's logit, and draws once more.
    assert call.memory.elements_read["logits"] == rows * (vocab + 256) + with_probs * (1 + vocab + 256)
    assert call.memory.scratch_bytes() < args["logits"].nbytes / 50
    assert [programs for _, programs in call.launches] == [1, 8, 2]


def test_the_step_reads_the_logits_about_once_and_needs_less_scratch_than_they_take():
    data = SyntheticData(vocab=65_536, num_drafts=1, history_length=256)
    workload = BUILDERS["decode_step_, controls"](data, 1, "cpu", torch.bfloat16)
    workload.args["top_k"].fill_(10)
    workload.ours().run()
    logits = workload.args["logits"]
    assert 1 <= call.memory.elements_read["logits"] / logits.numel() < 1.3
    assert call.memory.scratch_bytes() < logits.nbytes


def test_ranking_the_least_likely_token_reads_no_logit_twice():
    logits = torch.randperm(16_384).float()[None]
    args = {"logits": logits, "cu_rows": [0, 1], "token_ids": logits.argmin(1)[None], "top_n": 0}
    assert torch.ops.specops.token_logprobs(**as_tensors(args, "cpu"))[1].item() == 16_384
    # Each of four tiles loads the token's own logit, and so does the program that scores it.
    assert call.memory.elements_read["logits"] == 16_384 + 5


@pytest.mark.parametrize("args", STEPS)
def test_the_steps_scratch_stays_within_the_logits(args):
    assert scratch_bytes(launches.GpuCall, "triton_kernels", args) <= args["logits"].nbytes + bookkeeping(args)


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
    assert call.launches
    with pytest.raises(ValueError, match="no op named verify;"):
        warmup("cpu", torch.float16, ops=["verify"])
