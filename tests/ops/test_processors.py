"""The step and its groups agree with the records in `torch_specops/ops/_processors.py`."""

import itertools

import pytest
import torch

from tests.ops.calls import INF, as_tensors
from tests.ops.catalogue import VALID
from torch_specops import Controls, Sampling, Stops
from torch_specops.ops import OPS
from torch_specops.ops._checks import STOP_STRING_ARGUMENTS
from torch_specops.ops._processors import CONTROLS, FILTERS, MIN_TOKENS, PROCESSORS
from torch_specops.testing.calls import plain_form, without
from torch_specops.testing.separate_ops import in_fp32, kept_of, processed, sample, with_counts
from torch_specops.testing.subject import Subject, differs, expected_of

RANDOM = ("tokens", "drafts", "stop_ids", "end_marker", "seeds")


def commute(first, second):
    # A forced row has one token, which nothing later takes away.
    if first.op == "apply_thinking_budget_":
        return True
    if second.op in ("apply_thinking_budget_", "apply_min_tokens_"):
        return not first.only_bans
    return second is not FILTERS and (first.only_bans or second.only_bans)


ORDERED = [pair for pair in itertools.combinations(PROCESSORS, 2) if not commute(*pair)]


def test_every_op_that_writes_logits_has_a_record():
    assert {each.op for each in PROCESSORS} == {name for name, op in OPS.items() if "logits" in op.written}


def test_the_groups_have_the_records_arguments():
    # A named tuple gains no field.
    assert sorted([*Controls._fields, "mask_rows"]) == sorted(name for each in CONTROLS for name in each.arguments())
    assert set(FILTERS.arguments()) <= set(Sampling._fields) and set(MIN_TOKENS.arguments()) <= set(Stops._fields)


@pytest.mark.parametrize("processor", PROCESSORS, ids=lambda each: each.op)
def test_the_step_has_a_name_for_each_argument_of_the_op(processor):
    renamed = dict(processor.renamed)
    own = {renamed.get(name, name) for name in processor.arguments()}
    assert set(processor.arguments()) <= set(OPS["decode_step_"].specs)
    assert own <= set(OPS[processor.op].specs) <= {*own, *OPS["decode_step_"].specs, "num_generated"}


def steps_with_only(*processors):
    """The step's valid call, with random logits and texts."""
    off = [name for each in PROCESSORS if each not in (*processors, MIN_TOKENS) for name in each.arguments()]
    step = without(VALID["decode_step_"], *off, *STOP_STRING_ARGUMENTS, "top_n", "forced_ending")
    step = plain_form("decode_step_", as_tensors(step | {"temperature": [3.0, 3.0]}, "cpu"))
    for _ in range(300):
        drawn = {name: torch.randint_like(step[name], 4) for name in RANDOM if name in step}
        logits = (4 * torch.randn_like(step["logits"])).masked_fill(torch.rand_like(step["logits"]) < 0.3, -INF)
        yield step | drawn | {"logits": logits, "min_tokens": step["min_tokens"] * (MIN_TOKENS in processors)}


@pytest.mark.parametrize(("first", "second"), ORDERED, ids=lambda each: each.op)
def test_the_step_applies_processors_in_the_records_order(first, second, device):
    for step in steps_with_only(first, second):
        values, orders = with_counts(step), ((first, second), (second, first))
        if differs(*(processed(expected_of, in_fp32(values), order)["logits"] for order in orders)).any():
            right, swapped = (kept_of(sample(expected_of, values, order))["new_tokens"] for order in orders)
            if not torch.equal(right, swapped):
                assert torch.equal(
                    Subject("decode_step_", torch.ops.specops.decode_step_, device)(step)["new_tokens"], right
                )
                return
    pytest.fail("no call shows the order")
