"""Every kernel compiles for every target and dtype without spilling, and `warmup` leaves nothing to compile."""

import functools
import importlib
import pkgutil
import re

import pytest
import torch
import triton
import triton.language as tl

from tests.gpu.compiler import TARGETS, chains_clamps, compiled_for, resources
from tests.ops.calls import as_tensors
from tests.ops.catalogue import VALID
from tests.ops.ranks import every_stage
from torch_specops import testing, triton_kernels, warmup
from torch_specops.bench import BUILDERS, SyntheticData
from torch_specops.ops import OP_NAMES
from torch_specops.testing.search import search
from torch_specops.testing.subject import invoke

DTYPES = (torch.bfloat16, torch.float16, torch.float32)
# Each pair takes a minute or more, so the short run has one for each vendor.
SHORT = {"sm_90": torch.bfloat16, "gfx942": torch.float32}
TARGETS_AND_DTYPES = [
    pytest.param(target, dtype, marks=[pytest.mark.long] * (SHORT.get(target) != dtype), id=f"{target}-{dtype}")
    for target in TARGETS
    for dtype in DTYPES
]
# Shared memory that a program may use on every target without opting in to more.
SHARED_BYTES = 48 * 1024
STREAMING = ("apply_bitmask_kernel", "ban_below_kernel", "tile_heads_kernel", "block_stats_kernel")
WITH_DRAFT_DISTRIBUTIONS = {
    *("proposal_stats_kernel", "both_stats_kernel"),
    *("reject_drafts_kernel", "settle_blocks_kernel", "verify_proposals_kernel", "decide_proposals_kernel"),
}
# Their builders run the op, which here computes nothing.
RUN_BY_BUILDERS = ("verify_drafts", "verify_tree", "decode_step_")


@functools.cache
def all_kernel_names():
    modules = pkgutil.walk_packages(triton_kernels.__path__, triton_kernels.__name__ + ".")
    return {
        name for module in modules for name in vars(importlib.import_module(module.name)) if name.endswith("_kernel")
    }


def names_with_stages(kernels):
    return {name for kernel in kernels for name in re.findall(r"\b(\w+_kernel)\(", kernel.src.fn.src)}


def call_every_op(dtype, vocab):
    for op, args in VALID.items():
        args = as_tensors({name: value for name, value in args.items() if name != "draft_probs"}, "cpu")
        for name in {"logits", "logprobs"} & set(args):
            args[name] = torch.zeros(len(args[name]), vocab, dtype=dtype)
        if "vocab_ids" in args:
            args |= {"vocab_ids": 2 * torch.arange(vocab), "target_vocab": 2 * vocab}
        getattr(torch.ops.specops, op)(**args)
        if op == "decode_step_":
            every_stage(args)


def require_no_spills(kernels):
    assert {kernel.name: spilled for kernel in kernels if (spilled := resources(kernel)[1])} == {}
    assert max(kernel.metadata.shared for kernel in kernels) <= SHARED_BYTES


@pytest.mark.parametrize(("target", "dtype"), TARGETS_AND_DTYPES)
def test_every_kernel_compiles_without_spills(target, dtype):
    kernels = compiled_for(target, call_every_op, dtype, 8)
    assert names_with_stages(kernels) == all_kernel_names() - WITH_DRAFT_DISTRIBUTIONS
    require_no_spills(kernels)


@pytest.mark.parametrize(("target", "dtype"), TARGETS_AND_DTYPES)
def test_aligned_rows_move_16_bytes_at_a_time(target, dtype):
    kernels = [kernel for kernel in compiled_for(target, call_every_op, dtype, 8) if kernel.name in STREAMING]
    assert {kernel.name for kernel in kernels} == set(STREAMING)
    for kernel in kernels:
        name, code = kernel.name, kernel.asm.get("ptx") or kernel.asm["amdgcn"]
        assert re.search(r"ld\.global\.v4\.b32|global_load_dwordx4", code), name
        if name in ("apply_bitmask_kernel", "ban_below_kernel"):
            stores = set(re.findall(r"st\.global[.\w]*|global_store\w*", code))
            assert stores in ({"st.global.v4.b32"}, {"global_store_dwordx4"}), name


@pytest.fixture(scope="module")
def warmed(pytestconfig):
    """The step's variants take longer than all the others, whose stages they share."""
    return [op for op in OP_NAMES if pytestconfig.option.long or op != "decode_step_"]


def variants():
    """Odd vocabularies and draft distributions are kernels of their own. The short run takes them once."""
    short = {("sm_90", torch.bfloat16, torch.float32)}
    for target in TARGETS:
        for dtype in DTYPES:
            for draft_dtype in DTYPES:
                marks = () if (target, dtype, draft_dtype) in short else pytest.mark.long
                yield pytest.param(target, dtype, draft_dtype, marks=marks, id=f"{target}-{dtype}-{draft_dtype}")


@pytest.mark.parametrize(("target", "dtype", "draft_dtype"), list(variants()))
def test_every_variant_compiles_without_spills(target, dtype, draft_dtype, warmed):
    kernels = compiled_for(target, warmup, "cpu", dtype, draft_dtype=draft_dtype, ops=warmed)
    missing = WITH_DRAFT_DISTRIBUTIONS - names_with_stages(kernels)
    assert missing == (set() if "decode_step_" in warmed else {"decide_proposals_kernel"})
    require_no_spills(kernels)
    if target == "sm_90":
        assert [kernel.name for kernel in kernels if chains_clamps(kernel)] == []


def hashes_of(function, *args, **kwargs):
    return {kernel.hash: kernel.name for kernel in compiled_for("sm_90", function, *args, **kwargs)}


@pytest.fixture(scope="module")
def warm(warmed):
    return hashes_of(warmup, "cpu", torch.bfloat16, draft_dtype=torch.float32, ops=warmed)


def require_warm(warm, op, args):
    used = hashes_of(invoke, op, getattr(torch.ops.specops, op), args)
    assert [name for key, name in used.items() if key not in warm] == []


@pytest.mark.parametrize(
    "op",
    [
        pytest.param(op, marks=[pytest.mark.long] * (op == "decode_step_"))
        for op in testing.OPS
        if op != "spec_info_filter"
    ],
)
def test_no_call_compiles_after_warmup(op, warm, examples):
    """Any sizes, strides, alignments, integer dtypes and optional arguments."""

    def with_warm_dtypes(name, value):
        if not (isinstance(value, torch.Tensor) and value.is_floating_point()):
            return value
        dtype = torch.bfloat16 if name in ("logits", "logprobs") else torch.float32
        return testing.strided(value.to(dtype), value.stride(), value.storage_offset())

    def attempt(args):
        require_warm(warm, op, {name: with_warm_dtypes(name, value) for name, value in args.items()})

    if failure := search(testing.arguments(op), attempt, examples, op, shrink_steps=0):
        raise failure.error


@pytest.mark.parametrize("batch", [1, 16, 33])
def test_no_workload_compiles_after_warmup(batch, warm):
    for name, build in BUILDERS.items():
        if not name.startswith(RUN_BY_BUILDERS):
            workload = build(SyntheticData(4112, 3, 2048), batch, "cpu", torch.bfloat16)
            require_warm(warm, workload.op, workload.args)


def test_warmup_covers_the_example_fields_and_any_fewer():
    fields = [torch.zeros(3, 4, 6)[:, :, :5], *[torch.zeros(3)] * 8]
    warm = hashes_of(warmup, "cpu", torch.bfloat16, fields=fields, ops=["spec_info_filter"])
    for chosen in (fields, fields[:2], fields[1:], fields[5:]):
        chosen = [field[:1].expand(17, *field.shape[1:]) for field in chosen]
        require_warm(warm, "spec_info_filter", {"fields": chosen, "have_ids": None, "keep_ids": torch.arange(16)})


def test_another_dtype_is_seen_to_compile(warm):
    args = as_tensors(VALID["apply_min_tokens_"], "cpu")
    with pytest.raises(AssertionError, match="ban_stop_ids_kernel"):
        require_warm(warm, "apply_min_tokens_", args | {"logits": torch.zeros(5, 8)})


@triton.jit
def increment(values):
    tl.store(values, tl.load(values) + 1)


@pytest.mark.parametrize("target", SHORT)
def test_debug_mode_does_not_assert_on_integers_that_wrap(target, monkeypatch):
    """What TRITON_DEBUG=1 sets. This op has both the table's hash and Threefry."""
    monkeypatch.setattr(triton.knobs.runtime, "debug", True)
    (plain,) = compiled_for(target, increment[(1,)], torch.zeros(1, dtype=torch.int32))
    assert "overflow detected" in plain.asm["ttir"]
    args = as_tensors(VALID["update_draft_table_"], "cpu")
    kernels = compiled_for(target, torch.ops.specops.update_draft_table_, **args)
    assert kernels and all(kernel.metadata.debug for kernel in kernels)
    assert [kernel.name for kernel in kernels if "tt.assert" in kernel.asm["ttir"]] == []


@triton.jit
def hold_too_much(values):
    pointers = values + tl.arange(0, 8192)
    loaded = tl.load(pointers)
    tl.debug_barrier()
    tl.store(pointers, loaded - tl.max(loaded, 0))


@pytest.mark.parametrize(
    ("target", "options"), [("sm_90", {"num_warps": 4, "maxnreg": 32}), ("gfx942", {"num_warps": 1, "waves_per_eu": 8})]
)
def test_a_spill_is_seen(target, options):
    with pytest.raises(AssertionError, match="hold_too_much"):
        require_no_spills(
            compiled_for(target, hold_too_much[(1,)], torch.zeros(8192), enable_fp_fusion=False, **options)
        )


@triton.jit
def clamp_twice(values, first, second):
    once = tl.maximum(tl.minimum(tl.load(values), first), 0)
    tl.store(values, tl.maximum(tl.minimum(once, second), 0))
    tl.store(values + 1, once)


def test_chained_clamps_are_seen():
    (kernel,) = compiled_for("sm_90", clamp_twice[(1,)], torch.zeros(2, dtype=torch.int32), 5, 7)
    assert chains_clamps(kernel)
