"""The strategies reach each feature, and leave it out when asked to."""

import pytest
import torch

from tests.mutants.drawn import draw_calls
from torch_specops import testing
from torch_specops.ops._processors import CONTROLS, PROCESSORS
from torch_specops.testing import Scale
from torch_specops.testing.calls import batch_size, drafts_of, live_requests, parameters_of, used_rows, without
from torch_specops.testing.padding import padding_of
from torch_specops.testing.subject import Subject, tensors_in


def live_rows(args):
    return [args["logits"][row] for request in live_requests(args) for row in used_rows(args)[request]]


def live_drafts(args):
    return [draft for request in live_requests(args) for draft in drafts_of(args, request, used_rows(args)[request])]


def data_of(args, name):
    return args[name][~padding_of("verify_drafts", args)[name]]


def has_dtype(dtype):
    return lambda args: any(tensor.dtype == dtype for tensor in tensors_in(args).values())


def shares_a_slot(args):
    slots = [slot for slot in args.get("param_slots", torch.empty(0)).tolist() if slot >= 0]
    return len(set(slots)) < len(slots)


SHOWS_IN_VERIFY_DRAFTS = {
    **{name: has_dtype(getattr(torch, name)) for name in ("int32", "int64", "float16", "bfloat16", "float64")},
    "strides": lambda args: not all(tensor.is_contiguous() for tensor in tensors_in(args).values()),
    "garbage": lambda args: args["logits"][padding_of("verify_drafts", args)["logits"]].nan_to_num(0, 0).gt(5e4).any(),
    "empty": lambda args: batch_size(args) == 0 or args["drafts"].shape[1:] == (0,),
    "prefill": lambda args: not all(used_rows(args)),
    "padding_rows": lambda args: args["cu_rows"][-1] < len(args["logits"]),
    "negative_slots": lambda args: "param_slots" in args and (args["param_slots"] < 0).any(),
    "shared_slots": shares_a_slot,
    "negative_drafts": lambda args: min(live_drafts(args), default=0) < 0,
    "out_of_vocabulary": lambda args: max(live_drafts(args), default=0) >= args["logits"].shape[1],
    "huge_integers": lambda args: max(map(abs, live_drafts(args)), default=0) >= 2**31 - 1,
    "non_finite": lambda args: not all(row.max().isfinite() for row in live_rows(args)),
    "ties": lambda args: any(len(row[row.isfinite()].unique()) < row.isfinite().sum() for row in live_rows(args)),
    "greedy": lambda args: (data_of(args, "temperature").float() < 1e-5).any(),
    "sampling": lambda args: (data_of(args, "temperature").float() >= 1e-5).any(),
}


@pytest.mark.parametrize("feature", SHOWS_IN_VERIFY_DRAFTS)
def test_feature_is_reached_and_can_be_switched_off(feature):
    shows = SHOWS_IN_VERIFY_DRAFTS[feature]
    assert any(map(shows, draw_calls("verify_drafts", 90)))
    assert not any(map(shows, draw_calls("verify_drafts", 36, without=(feature,))))


@pytest.mark.parametrize("op", testing.OPS)
def test_every_keyword_is_both_passed_and_left_out(op):
    calls = draw_calls(op, 27, (Scale.TINY,))
    for keyword in parameters_of(op, keywords=True):
        assert {keyword in args for args in calls} == {True, False}, keyword


@pytest.mark.parametrize("op", testing.OPS)
def test_a_signature_fixes_dtypes_and_optional_tensors(op):
    def signature_of(args):
        return tuple(
            (name, value.dtype, value.dim()) for name, value in args.items() if isinstance(value, torch.Tensor)
        )

    for signature in range(3):
        assert len(set(map(signature_of, draw_calls(op, 5, (Scale.TINY,), signature=signature)))) == 1


@pytest.mark.parametrize("op", testing.OPS)
def test_calls_with_every_feature_off_are_valid_and_tame(op):
    features = tuple(sorted(testing.FEATURES.keys() - {"int64", "sampling", "noise"}))
    for args in draw_calls(op, 12, without=features):
        testing.replay(op, getattr(torch.ops.specops, op), "equals_reference", args)
        for name, tensor in tensors_in(args).items():
            assert tensor.is_contiguous() and tensor.numel() and not tensor.isnan().any(), name


def step(args):
    return Subject("decode_step_", torch.ops.specops.decode_step_)(args)


@pytest.mark.parametrize(
    "names",
    [
        *(" ".join(each.arguments()) for each in CONTROLS if each.together),
        *(name for each in PROCESSORS if not each.together for name in each.optional),
        *(
            "num_acceptable",
            "draft_probs block",
            "draft_logits block",
            "stop_bytes stop_lengths vocab_bytes vocab_offsets",
        ),
        "forced_ending",
    ],
)
def test_each_argument_changes_what_a_step_keeps(names):
    def shows(args):
        return not torch.equal(step(args)["new_tokens"], step(without(args, *names.split()))["new_tokens"])

    assert any(map(shows, draw_calls("decode_step_", 135)))


@pytest.mark.parametrize("op", ["verify_tree", "decode_step_"])
def test_walks_go_deep_and_leave_the_chain(op):
    paths = [own for args in draw_calls(op, 135) for own in Subject(op, getattr(torch.ops.specops, op))(args)["path"]]
    assert any((path >= 0).sum() > 4 and (path > torch.arange(len(path))).any() for path in paths)


def test_a_step_fills_a_history_to_its_end():
    def fills(args):
        lengths = step(args)["lengths"]
        return ((lengths == args["tokens"].shape[1]) & (lengths - args["lengths"] > 1)).any()

    assert any(map(fills, draw_calls("decode_step_", 135)))


def test_sizes_lie_on_both_sides_of_every_vector_and_tile():
    sizes = {size for scale in Scale for size in scale.value}
    assert sizes >= {2**power + step for power in range(2, 17) for step in (-1, 0, 1)}
    vocabularies = {args["logits"].shape[1] for args in draw_calls("apply_allowed_tokens_", 9, (Scale.TILE,))}
    assert vocabularies & set(Scale.TILE.value)
