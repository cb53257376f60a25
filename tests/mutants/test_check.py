"""`testing.check` as its users call it."""

import inspect
import subprocess
import sys
from unittest import mock

import pytest
import torch

from tests.ops.catalogue import MUTANT_NAMED
from torch_specops import reference, testing

LATER_KEYWORDS = (
    *("param_slots", "flat_drafts", "k", "draft_logits", "scaled_logits", "block"),
    *("num_stop_ids", "periodic", "drafts_per_match", "parents", "drafts", "path"),
)


def without_later_keywords(op):
    parameters = inspect.signature(getattr(reference, op)).parameters.values()
    kept = [each for each in parameters if each.kind is not each.KEYWORD_ONLY or each.name not in LATER_KEYWORDS]

    def function(*positional, **keywords):
        function.__signature__.bind(*positional, **keywords)
        return getattr(torch.ops.specops, op)(*positional, **keywords)

    function.__signature__ = inspect.Signature(kept)
    return function


@pytest.mark.parametrize(
    "op", ["ngram_propose", "apply_min_tokens_", "apply_penalties_", "verify_drafts", "check_stop", "token_logprobs"]
)
def test_function_with_fewer_keywords_is_checked_as_it_is(op):
    checked = testing.check(op, without_later_keywords(op), examples=6)
    assert {"equals_reference", "whole_engine"} <= set(checked)
    assert not {"draft_logits_equal_probs", "chain_as_tree"} & set(checked)


def test_function_that_knows_only_chains_shares_an_engine_with_trees():
    trees = mock.Mock(wraps=reference.verify_tree)
    functions = {
        "apply_penalties_": without_later_keywords("apply_penalties_"),
        "verify_tree": lambda *a, **k: trees(*a, **k),
    }
    testing.check_engine(functions, examples=8)
    assert any((each.args[3] > 0).any() for each in trees.call_args_list)


def plain_proposer(history, sizes, shortest, longest, count):
    return [result.long() for result in reference.ngram_propose(history, sizes, shortest, longest, count)]


def test_own_argument_names_and_int64_results():
    with pytest.raises(AssertionError, match=r"drafts is torch\.int64 .* but the reference gives torch\.int32"):
        testing.check("ngram_propose", plain_proposer, shrink_steps=0)
    checked = testing.check("ngram_propose", plain_proposer, without=["int32_results"], examples=6)
    assert "equals_reference" in checked
    assert "whole_engine" not in checked


def test_keywords_of_a_custom_op_come_from_its_schema():
    @torch.library.custom_op("specops_test::invalid", mutates_args=())
    def invalid(cu_rows: torch.Tensor, num_acceptable: torch.Tensor, num_rows: int) -> torch.Tensor:
        return reference.grammar_invalid_drafts(cu_rows, num_acceptable, num_rows)

    for function in (invalid, torch.ops.specops_test.invalid):
        assert "equals_reference" in testing.check("grammar_invalid_drafts", function, examples=9)


def test_other_noise_is_checked_by_distribution():
    def reseeded(logits, cu_rows, drafts, temperature, seeds, seq_lens, *, draft_probs=None):
        return torch.ops.specops.verify_drafts(
            logits, cu_rows, drafts, temperature, ~seeds, seq_lens, draft_probs=draft_probs
        )

    with pytest.raises(AssertionError, match="equals_reference"):
        testing.check("verify_drafts", reseeded, shrink_steps=0)
    assert "joint_distribution" in testing.check("verify_drafts", reseeded, without="noise", examples=12)


def test_exception_is_a_counterexample_with_its_cause():
    def fragile(tokens, lengths, min_n, max_n, k):
        lengths.max()
        return reference.ngram_propose(tokens, lengths, min_n, max_n, k)

    with pytest.raises(testing.Counterexample, match="raised RuntimeError") as caught:
        testing.check("ngram_propose", fragile, shrink_steps=30)
    assert len(caught.value.example["lengths"]) == 0
    assert isinstance(caught.value.__cause__, RuntimeError)
    with pytest.raises(RuntimeError):
        exec(caught.value.source, {"fragile": fragile})
    testing.check("ngram_propose", fragile, without=["empty"], examples=18)


def test_failure_that_does_not_repeat_is_reported():
    calls = []

    def flaky(*positional):
        calls.append(None)
        return reference.grammar_reject_drafts(*positional) + (len(calls) == 1)

    with pytest.raises(testing.Counterexample):
        testing.check("grammar_reject_drafts", flaky)


def test_counterexample_is_small_repeatable_and_runs_in_a_new_process(pytestconfig):
    def find():
        with pytest.raises(AssertionError) as caught:
            testing.check("ngram_propose", MUTANT_NAMED["stale_length"], shrink_steps=200)
        return caught.value

    found = find()
    assert str(found) == str(find())
    assert found.example["tokens"].numel() <= 5
    source = str(found).partition("\n\n")[2]
    rerun = subprocess.run([sys.executable, "-c", source], cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert rerun.stderr.endswith(f"AssertionError: {found.reason}\n")


def test_engine_counterexample_runs():
    functions = {"ngram_propose": MUTANT_NAMED["stale_length"], "check_stop": torch.ops.specops.check_stop}
    with pytest.raises(AssertionError, match="the engine fails whole_engine") as caught:
        testing.check_engine(functions, shrink_steps=20)
    with pytest.raises(AssertionError, match="the true history"):
        exec(caught.value.source, {})


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"op": "ngram"}, ValueError, "there is no op 'ngram'"),
        ({"function": None}, TypeError, "must be callable"),
        ({"function": lambda tokens: None}, TypeError, "must take tokens, lengths, min_n, max_n, k"),
        ({"without": ["stride"]}, ValueError, "cannot switch off stride"),
        ({"without": ["int32", "int64"]}, ValueError, "both int32 and int64"),
        ({"properties": ["any_chunking"]}, ValueError, "'any_chunking' is not a property"),
        ({"properties": []}, ValueError, "nothing to check"),
        ({"examples": 0}, ValueError, "examples must be at least 1"),
        ({"signatures": 4}, ValueError, "signatures must be between 1 and 3"),
        ({"device": "gpu"}, RuntimeError, "gpu"),
    ],
)
def test_mistakes_are_refused(options, error, message):
    with pytest.raises(error, match=message):
        testing.check(**{"op": "ngram_propose", "function": reference.ngram_propose} | options)
