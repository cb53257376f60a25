"""What is refused before any backend runs: dtypes, shapes, devices, limits and overlap."""

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map

import torch_specops
from tests.ops.calls import as_tensors
from tests.ops.catalogue import VALID

TENSORS = [
    (op, name)
    for op, args in VALID.items()
    for name, value in as_tensors(args, "cpu").items()
    if torch.is_tensor(value)
]
WRITTEN = [(op, a.name) for op in VALID for a in getattr(torch.ops.specops, op).default._schema.arguments if a.is_write]


def valid(op):
    return as_tensors(VALID[op], "cpu")


def assert_refused(op, match, error=ValueError, **changes):
    with pytest.raises(error, match=rf"^specops\.{op}: .*{match}"):
        getattr(torch.ops.specops, op)(**{**valid(op), **changes})


def test_every_op_is_covered():
    assert set(VALID) == set(torch_specops.ops.OP_NAMES)


@pytest.mark.parametrize(("op", "name"), TENSORS)
def test_wrong_dtype_rank_device_or_none(op, name):
    tensor = valid(op)[name]
    assert_refused(op, name, TypeError, **{name: tensor.to(torch.int16)})
    assert_refused(op, name, **{name: tensor[None]})
    assert_refused(op, name, **{name: tensor.to("meta")})
    argument = next(a for a in getattr(torch.ops.specops, op).default._schema.arguments if a.name == name)
    if str(argument.type) == "Tensor":
        assert_refused(op, name, TypeError, **{name: None})


@pytest.mark.parametrize(
    ("op", "changes", "message"),
    [
        (
            "verify_drafts",
            {"seq_lens": torch.zeros(3).int()},
            r"seq_lens must have shape \[B\] with B = 2 \(from cu_rows\)",
        ),
        ("verify_drafts", {"cu_rows": torch.zeros(0).int()}, "cu_rows"),
        ("verify_drafts", {"logits": torch.zeros(1).expand(5, 2**24 + 1)}, "logits .* 16777216"),
        ("verify_drafts", {"logits": torch.zeros(5, 0)}, "logits"),
        ("verify_drafts", {"drafts": torch.zeros(2, 1025).int()}, "drafts .* 1024"),
        ("verify_drafts", {"draft_probs": None, "block": True}, "block=True needs draft_probs or draft_logits"),
        ("decode_step_", {"block": True}, "block=True needs draft_probs or draft_logits"),
        ("sample_drafts", {"with_distribution": True}, "num_children must be 1"),
        ("sample_drafts", {"num_children": 0}, "num_children must be between 1 and 1024"),
        ("verify_drafts", {"draft_logits": torch.zeros(2, 1, 4)}, "draft_probs and draft_logits"),
        ("verify_drafts", {"k": 1}, "flat_drafts"),
        ("verify_drafts", {"flat_drafts": True, "drafts": torch.zeros(5).int()}, "k gives"),
        ("verify_drafts", {"flat_drafts": True, "drafts": torch.zeros(5).int(), "k": 2}, "draft_probs"),
        ("verify_drafts", {"param_slots": None, "temperature": torch.zeros(3)}, "temperature"),
        ("verify_tree", {"parents": torch.zeros(2, 2).int()}, "parents"),
        ("tree_propose", {"k": 257}, "k must be between 0 and 256"),
        ("tree_propose", {"seeds": None}, "missing: seeds"),
        ("tree_propose", dict.fromkeys(("temperature", "seeds", "salts")), "without temperature or salts"),
        ("update_draft_table_", {"salts": None}, "param_slots means nothing without salts"),
        ("tree_propose", {"table": torch.zeros(4, 0, 16).int()}, "entries must be between 1"),
        ("tree_propose", {"table": torch.zeros(4, 2, 15).int()}, "table .*new_draft_table"),
        ("update_draft_table_", {"table": torch.zeros(3, 2, 16).int()}, "table .*new_draft_table"),
        ("update_draft_table_", {"table": torch.zeros(99).int().as_strided((4, 2, 16), (16, 8, 1))}, "overlaps itself"),
        ("update_draft_table_", {"top_ids": torch.zeros(2, 2, 17).int(), "top_logprobs": torch.zeros(2, 2, 17)}, "16"),
        ("tree_layout", dict.fromkeys(("drafts", "parents"), torch.zeros(2, 1025).int()), "drafts .* 1024"),
        ("apply_min_tokens_", {"drafts": torch.zeros(2, 1).int()}, "parents"),
        ("decode_step_", {"draft_probs": torch.zeros(2, 1, 4)}, "draft_probs is for chains"),
        ("decode_step_", {"mask_starts": None}, "missing: mask_starts"),
        ("decode_step_", {"allowed_ids": None}, "num_allowed_ids"),
        ("ngram_propose", {"min_n": 0}, "min_n"),
        ("ngram_propose", {"min_n": 3}, "max_n"),
        ("ngram_propose", {"max_n": 1025}, "max_n"),
        ("ngram_propose", {"k": -1}, "k must"),
        ("ngram_propose", {"k": 1025}, "k must"),
        ("ngram_propose", {"max_len": -1}, "max_len"),
        ("ngram_propose", {"drafts_per_match": float("nan")}, "drafts_per_match"),
        ("ngram_propose", {"tokens": torch.zeros(1).int().expand(2, 2**31)}, "tokens .* 2147483647"),
        ("ngram_propose", {"slots": None, "max_drafts": torch.zeros(3).int()}, "max_drafts"),
        ("apply_grammar_bitmask_", {"bitmask": torch.zeros(4).int()}, "bitmask"),
        ("grammar_invalid_drafts", {"num_rows": -1}, "num_rows"),
        ("check_stop", {"vocab_bytes": None}, "missing: vocab_bytes"),
        ("check_stop", {"stop_bytes": torch.zeros(2, 1, 1025, dtype=torch.uint8)}, "stop_bytes .* 1024"),
        ("spec_info_filter", {"fields": [torch.zeros(3)]}, r"fields\[0\]"),
        ("spec_info_filter", {"fields": [torch.zeros(2), torch.zeros(3)], "have_ids": None}, r"fields\[1\]"),
        ("spec_info_filter", {"fields": [torch.zeros(())]}, r"fields\[0\]"),
        ("spec_info_filter", {"fields": [torch.zeros(2, device="meta")]}, r"fields\[0\]"),
        ("spec_info_filter", {"fields": [], "have_ids": None}, "have_ids"),
        ("token_logprobs", {"top_n": 1025}, "top_n"),
        ("token_logprobs", {"prompt": True, "num_prompt_rows": None}, "num_prompt_rows"),
        ("beam_candidates", {"beam_scores": torch.zeros(2, 3)}, "logprobs"),
        ("beam_candidates", {"beam_scores": torch.zeros(2, 129)}, "beam_scores"),
    ],
)
def test_shape_or_plain_argument_out_of_range(op, changes, message):
    assert_refused(op, message, **changes)


def test_sparse_tensor_is_refused():
    assert_refused("verify_drafts", "logits must be dense", TypeError, logits=torch.zeros(5, 4).to_sparse())


@pytest.mark.parametrize(("op", "name"), WRITTEN)
def test_written_tensor_may_not_be_expanded(op, name):
    tensor = valid(op)[name]
    assert_refused(op, f"{name}.* overlaps itself", **{name: tree_map(lambda each: each[:1].expand_as(each), tensor)})


@pytest.mark.parametrize(("op", "name"), WRITTEN)
def test_writing_bumps_the_version(op, name):
    args = valid(op)
    written = tree_leaves(args[name])[-1]
    before = written._version
    getattr(torch.ops.specops, op)(**args)
    assert written._version > before


def test_self_overlap_is_decided_exactly():
    args, buffer = valid("apply_allowed_tokens_"), torch.zeros(64)
    assert_refused("apply_allowed_tokens_", "overlaps itself", logits=buffer.as_strided((5, 4), (3, 1)))
    torch.ops.specops.apply_allowed_tokens_(**{**args, "logits": buffer.as_strided((5, 4), (4, 5))})
    assert buffer.isinf().sum() == 8


def test_arguments_may_share_a_buffer_but_no_element():
    args, buffer = valid("append_tokens_"), torch.ones(2, 6, dtype=torch.int32)
    # The same layouts in separate buffers, which pass, must not excuse the calls below.
    torch.ops.specops.append_tokens_(**{**args, "tokens": buffer.clone()[:, :5], "lengths": buffer.clone()[:, 4]})
    assert_refused("append_tokens_", "shares memory with lengths", tokens=buffer[:, :5], lengths=buffer[:, 4])
    assert_refused("append_tokens_", "shares memory with num_new", lengths=buffer[:, 0], num_new=buffer[:, 0])
    torch.ops.specops.append_tokens_(**{**args, "tokens": buffer[:, :5], "lengths": buffer[:, 5]})
    assert buffer.tolist() == [[1, 2, 1, 1, 1, 2], [1, 3, 1, 1, 1, 3]]


def test_a_written_tensor_may_not_need_a_gradient():
    torch.ops.specops.apply_min_tokens_(**valid("apply_min_tokens_"))
    assert_refused("apply_min_tokens_", "logits requires a gradient", logits=torch.zeros(5, 4, requires_grad=True))


def test_ops_run_in_inference_mode():
    with torch.inference_mode():
        args = valid("append_tokens_")
        torch_specops.append_tokens_(**args)
    assert args["lengths"].tolist() == [4, 5]


def test_a_tiny_wrong_value_is_not_printed_as_zero():
    assert_refused("verify_drafts", r"temperature\[1\] is -9.3132257e-10", temperature=torch.tensor([0, -(2.0**-30)]))


@pytest.mark.parametrize(
    ("op", "name"), [(op, name) for op in VALID for name, value in valid(op).items() if isinstance(value, list)]
)
def test_a_tensor_is_not_taken_for_the_list_of_its_rows(op, name):
    args = valid(op)
    args[name] = args[name][0]
    with pytest.raises(TypeError, match=f"{name} must be a list of tensors"):
        getattr(torch_specops, op)(**args)
    with pytest.raises(RuntimeError, match=name):
        getattr(torch.ops.specops, op)(**args)
