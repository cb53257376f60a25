"""The properties can fail: with the very examples that our own kernels get, they catch every mutant."""

import pytest
import torch

from tests.mutants.declare import Call
from tests.mutants.own_sampler import Sampler
from tests.ops.catalogue import MUTANTS
from torch_specops import testing
from torch_specops.ops._processors import PROCESSORS

# The step's take the longest to find, and their regression examples catch them in every run.
SEARCHED = [pytest.param(each, marks=[pytest.mark.long] * (each.op == "decode_step_")) for each in MUTANTS]


@pytest.mark.parametrize("mutant", SEARCHED, ids=str)
def test_mutant_is_caught(mutant, examples):
    found = mutant.counterexample(examples=examples, shrink_steps=15)
    assert found is not None
    # A crash in the faulty function would be caught too, and would prove nothing about the property.
    assert type(found.__cause__) is AssertionError

    with pytest.raises(AssertionError) as again:
        exec(found.source, {})
    assert str(again.value) == found.reason

    testing.replay(mutant.op, getattr(torch.ops.specops, mutant.op), mutant.caught_by, found.example)


@pytest.mark.parametrize("op", [each.op for each in PROCESSORS if each.op in testing.ENGINE_OPS])
def test_engine_model_sees_each_processor_on_draft_rows(op, examples):
    def first_row_only(logits, cu_rows, *positional, **keywords):
        before = logits.clone()
        getattr(torch.ops.specops, op)(logits, cu_rows, *positional, **keywords)
        for start, end in zip(cu_rows[:-1] + keywords.get("num_prompt_rows", 0) + 1, cu_rows[1:], strict=True):
            logits[start:end] = before[start:end]

    with pytest.raises(testing.Counterexample, match="but token by token it has"):
        testing.check(op, first_row_only, properties=["whole_engine"], examples=examples, shrink_steps=0)


def test_every_op_and_property_has_a_mutant():
    assert {mutant.op for mutant in MUTANTS} == set(testing.OPS)
    assert {mutant.caught_by for mutant in MUTANTS} == set(testing.PROPERTIES)


def test_sampler_without_a_fault_passes(examples):
    def verify(*positional, **keywords):
        return Sampler(Call("verify_drafts", positional, keywords)).verify()

    checked = testing.check("verify_drafts", verify, properties=["joint_distribution"], examples=examples // 2)
    assert checked == ["joint_distribution"]


AROUND_THE_STEP = [
    *("tree_positions_by_index", "shift_stops_at_the_chunk", "draft_past_the_last_block", "ended_request_is_fed"),
    *("last_cache_not_moved", "tree_committed_as_a_chain", "state_of_the_first_input", "checkpoint_jumped_over"),
    *(
        "child_taken_without_its_parent",
        "budget_of_0_means_none",
        "noise_by_compact_column",
        "children_raced_at_the_root",
    ),
    *("match_from_a_step_ago", "siblings_taken_for_context", "tree_pruned_as_a_chain", "tree_past_last_real_mask"),
]


@pytest.mark.parametrize("mutant", [each for each in MUTANTS if each.name in AROUND_THE_STEP], ids=str)
def test_engine_model_catches_faults_around_the_step(mutant, examples):
    found = mutant._replace(caught_by="whole_engine").counterexample(examples=examples, shrink_steps=0)
    assert found is not None and type(found.__cause__) is AssertionError
