"""Every kernel, in every dtype, through the vendor's compiler for each chip."""

import functools
import importlib
import itertools
import pkgutil
import re
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from triton.backends.ascend import driver
from triton.runtime.jit import JITFunction

from tests.npu import hivm
from tests.npu.launches import CALLS, launched
from tests.ops.calls import as_tensors
from tests.ops.catalogue import VALID
from torch_specops import csrc_npu
from torch_specops.triton_kernels import portable

FLOATS = ("float32", "float16", "bfloat16")
# Only these arguments' dtypes reach a kernel's signature.
TYPED = ("logits", "logprobs", "draft_probs")
VARIANTS = [
    (op, dtypes)
    for op, args in CALLS.items()
    for dtypes in itertools.product(FLOATS, repeat=sum(name in args for name in TYPED))
]
MOST_BUFFER_SHARE = 0.8


def kernels_of(op, dtypes):
    args = as_tensors(CALLS[op], "cpu")
    typed = zip((name for name in TYPED if name in args), dtypes, strict=True)
    return launched(op, args | {name: args[name].to(getattr(torch, dtype)) for name, dtype in typed})


compiled = functools.cache(hivm.compile_for_device)


def builds():
    """The short run compiles each op once. The ops take the chips and the dtypes in turn."""
    for (op, dtypes), (place, target) in itertools.product(VARIANTS, enumerate(hivm.TARGETS)):
        chip, dtype = divmod(list(CALLS).index(op) % (len(hivm.TARGETS) * len(FLOATS)), len(FLOATS))
        is_long = place != chip or any(own != FLOATS[dtype] for own in dtypes)
        yield pytest.param(op, dtypes, target, marks=[pytest.mark.long] * is_long, id="-".join((op, *dtypes, target)))


@pytest.mark.parametrize(("op", "dtypes", "target"), list(builds()))
def test_compiles_to_sound_vector_code(op, dtypes, target):
    assert_sound(kernels_of(op, dtypes), target)


@pytest.mark.long
@pytest.mark.parametrize(("logits", "proposal"), list(itertools.permutations(FLOATS, 2)))
def test_a_step_compiles_with_a_proposal_of_another_dtype(logits, proposal):
    """For one chip: the stages that differ are compiled for all three as `verify_drafts`."""
    args = as_tensors(VALID["decode_step_"], "cpu") | {"parents": None}
    args["logits"] = args["logits"].to(getattr(torch, logits))
    args["draft_probs"] = torch.full((2, 1, 4), 0.25, dtype=getattr(torch, proposal))
    assert_sound(launched("decode_step_", args), hivm.TARGETS[0])


def assert_sound(kernels, target):
    assert kernels
    for kernel in kernels:
        device_code = compiled(kernel.asm["ttadapter"], target)
        assert not hivm.unsigned_vector_shifts(kernel.asm["ttadapter"]), kernel.name
        assert not device_code.scalar_writes_to_global_memory(), kernel.name
        assert device_code.buffer_share <= MOST_BUFFER_SHARE, kernel.name
        # The one lane-by-lane loop builds the 32 bit masks, once for each program.
        expands_masks = kernel.name in ("apply_bitmask_kernel", "edit_rows_kernel")
        assert device_code.lane_loops() == ([("32", 0)] if expands_masks else []), kernel.name
        assert device_code.full_barriers() >= kernel.asm["ttadapter"].count("gpu.barrier"), kernel.name


def test_the_vendors_library_defines_every_function_called(pytestconfig):
    chosen = [build.values for build in builds() if pytestconfig.option.long or not build.marks]
    sources = {(kernel.asm["ttadapter"], target) for *variant, target in chosen for kernel in kernels_of(*variant)}
    calls = {name for source, target in sources for name in compiled(source, target).calls()}
    assert "vexp_1d_float" in calls
    assert hivm.undefined({*calls, "vexp_1d_floa"}) == {"vexp_1d_floa"}


@pytest.mark.parametrize("op", CALLS)
def test_the_vendors_launcher_takes_each_kernels_arguments(op):
    """Its generator knows few scalar types. It asks a device only how many cores it has."""
    metadata = SimpleNamespace(mix_mode="aiv", compile_on_910_95=False, parallel_mode="simd", force_simt_only=False)
    for kernel in launched(op, as_tensors(CALLS[op], "cpu")):
        place = kernel.src.fn.arg_names.index
        tables = kernel.src.constants, kernel.src.signature
        constants, signature = ({place(name): value for name, value in table.items()} for table in tables)
        with mock.patch.object(driver, "NPUUtils"):
            source = driver.generate_npu_wrapper_src(constants, signature, metadata)
        # The grid, stream, function, metadata and hooks come first.
        (parsed,) = re.findall(r'"iiiKKOOOO(\w*)"', source)
        assert [code == "O" for code in parsed] == [kind.startswith("*") for kind in signature.values()], kernel.name


def test_no_kernel_escapes_these_checks():
    modules = [
        importlib.import_module(found.name)
        for package in (csrc_npu, portable)
        for found in pkgutil.iter_modules(package.__path__, package.__name__ + ".")
    ]
    written = {
        name: value.fn
        for module in modules
        for name, value in vars(module).items()
        if isinstance(value, JITFunction) and value.do_not_specialize
    }
    checked = {kernel.name for variant in dict(VARIANTS).items() for kernel in kernels_of(*variant)}
    # The only globals that a fused kernel names are its stages.
    stages = {stage for name in checked for stage in written[name].__code__.co_names if stage in written}
    assert checked | stages == written.keys()


@pytest.mark.parametrize("op", VALID)
def test_integer_widths_absent_tensors_and_parameter_dtypes_cause_no_further_compile(op):
    schema = getattr(torch.ops.specops, op).default._schema
    required = {argument.name: VALID[op][argument.name] for argument in schema.arguments if not argument.kwarg_only}
    doubles = {
        name: value.double()
        for name, value in as_tensors(VALID[op], "cpu").items()
        if name in ("temperature", "top_p", "min_p", "bias", "repetition", "frequency", "presence")
    }
    usual = set(launched(op, as_tensors(VALID[op], "cpu")))
    assert set(launched(op, as_tensors(VALID[op] | doubles, "cpu", torch.int64))) == usual
    # A budget has a launch to itself.
    required |= {name: value for name, value in VALID[op].items() if name == "budget"}
    assert set(launched(op, as_tensors(required, "cpu"))) == usual
