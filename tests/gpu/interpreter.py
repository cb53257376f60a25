"""A pytest plugin that runs the Triton backend on CPU tensors under a watchful interpreter.

    pytest -p tests.gpu.interpreter tests/ops

On every call of an op it checks each access (see memory.py), shuffles the programs, varies the grid, poisons outputs
and scratch, limits the launches, and lets the launcher do nothing with a tensor but allocate, view and describe it.
"""

import os

os.environ |= {"SPECOPS_BACKEND": "triton", "TRITON_INTERPRET": "1"}

import contextlib
import dataclasses
import itertools
import random
import traceback
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
import triton
from torch.overrides import TorchFunctionMode
from triton.runtime import interpreter

from tests.gpu import shortcuts
from tests.gpu.memory import ATOMIC, LOAD, STORE, Memory, MemoryFault, Region
from tests.gpu.roomy_stack import on_roomy_stack
from tests.ops.catalogue import GPU_LAUNCHES
from torch_specops import backends
from torch_specops.triton_kernels import entry, launches
from torch_specops.triton_kernels.portable.launch import own_work

_DESCRIBING = {
    *("__get__", "__len__", "size", "stride", "dim", "numel", "element_size", "data_ptr", "is_contiguous"),
    *("view", "unsqueeze"),
}
_ALLOCATING = {"new_empty", "empty"}
_SHARD_STAGE_LAUNCHES = 2
# Its programs may all write the same -inf; see triton_kernels/apply_min_tokens.py.
_RACES_HARMLESSLY = ("apply_min_tokens_",)
# Its lanes may store different values to one address, since any of them serves.
_ANY_LANE_MAY_WIN = "_copy_quads"
# (MAX_PROGRAMS, FULL_GRID): tiny ones make small inputs take the loops that large inputs take on a GPU.
_GRIDS = ((launches.MAX_PROGRAMS, launches.FULL_GRID), (launches.MAX_PROGRAMS, 24), (3, launches.FULL_GRID), (2, 1))

_builder = interpreter.interpreter_builder
_random = random.Random(0)
# The call in progress, and afterwards the latest.
call = SimpleNamespace(memory=None, launches=[], order=[], vary_grid=True)


class _Launcher(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = function.__name__
        if name == "copy_" and args[1].dtype == torch.uint8 and args[1].stride(-1) != 1:
            # The one copy that the backend makes: a table of bytes whose last stride is not 1.
            call.memory.regions[-1] = Region("a copy of bytes", args[0])
        elif name not in _DESCRIBING | _ALLOCATING:
            raise MemoryFault(f"the launcher called {name}, which reads a tensor on the host or launches a kernel")
        result = function(*args, **(kwargs or {}))
        if name in _ALLOCATING:
            call.memory.regions.append(_poisoned(f"scratch {list(result.shape)}", result))
        return result


def _poisoned(name, tensor):
    if tensor.numel():
        tensor.view(-1).view(torch.uint8).fill_(_random.choice((0x00, 0x3F, 0x7F, 0xFF)))
    return Region(name, tensor, writable=True, initialised=False)


@contextlib.contextmanager
def watching(read, written=None, outputs=None, *, launches, exact=True, races=False):
    """Watch the launches made inside. The first three are tensors by name; unless `exact`, only bounds count."""
    results = [_poisoned(name, tensor) for name, tensor in (outputs or {}).items()]
    regions = [Region(name, tensor, writable=True) for name, tensor in (written or {}).items()]
    memory = call.memory = Memory(results + regions + [Region(name, tensor) for name, tensor in read.items()])
    call.launches = []
    with _Launcher(), np.errstate(all="ignore"):
        yield
    faults = [f"{len(call.launches)} launches, not {launches}: {call.launches}"] * (len(call.launches) > launches)
    if exact:
        faults += memory.unset + ([] if races else memory.races)
        faults += [f"{region.name} is not fully written" for region in results if not region.initialised.all()]
    if faults:
        raise MemoryFault(faults[0])


def _has_right_values(op, args):
    try:
        backends._check_values(op, args)
    except ValueError:
        return False
    return True


def _watched_kernel(op, find=entry.kernel):
    kernel = find(op)
    schema = {argument.name: argument for argument in getattr(torch.ops.specops, op).default._schema.arguments}

    def run(args, device):
        read, written, outputs = {}, {}, {}
        for name, value in args.items():
            group = outputs if name not in schema else written if schema[name].is_write else read
            if isinstance(value, torch.Tensor):
                group[name] = value
            elif isinstance(value, list):
                group |= {f"{name}[{index}]": tensor for index, tensor in enumerate(value)}
        most, full = _random.choice(_GRIDS) if call.vary_grid else (launches.MAX_PROGRAMS, launches.FULL_GRID)
        # Kernel arguments hold the layouts of a limited number of fields.
        limit = (
            GPU_LAUNCHES.get(op, _SHARD_STAGE_LAUNCHES) + len(args.get("fields", ())) // 32 + 2 * args.get("block", 0)
        )
        # Caches and states take a launch for each layout.
        pairs = itertools.zip_longest(args.get("caches", args.get("state_caches", ())), args.get("values", ()))
        layouts = {
            str([(each.shape, each.stride(), each.itemsize) for each in pair if each is not None]) for pair in pairs
        }
        limit += max(len(layouts) - 1, 0) + len(args.get("caches", ())) // 224
        exact, races = _has_right_values(op, args), op in _RACES_HARMLESSLY
        with (
            mock.patch.multiple(launches, MAX_PROGRAMS=most, FULL_GRID=full),
            watching(read, written, outputs, launches=limit, exact=exact, races=races),
        ):
            kernel(args, device)

    return run


def _run(function, *args, grid, run=interpreter.InterpretedFunction.run, **kwargs):
    (programs,) = grid
    call.launches.append((function.fn.__name__, programs))
    call.order = _random.sample(range(programs), programs)
    call.memory.begin_launch(kwargs.get("num_warps", 4))
    try:
        with torch._C.DisableTorchFunction():
            on_roomy_stack(run, function, *args, grid=grid, **kwargs)
    except interpreter.InterpreterError as error:
        while error.__cause__ is not None:
            error = error.__cause__
        raise error from None


def _set_program(x, y, z, set_index=_builder.set_grid_idx):
    call.memory.begin_program(call.order[x])
    set_index(call.order[x], y, z)


def _width(pointers):
    return max(pointers.get_element_ty().primitive_bitwidth // 8, 1)


def _load(pointers, mask, *rest, load=_builder.create_masked_load):
    call.memory.access(LOAD, pointers.data, mask.data, _width(pointers))
    return load(pointers, mask, *rest)


def _store(pointers, value, mask, *rest, store=_builder.create_masked_store):
    def changes():
        before = interpreter._interpreter.load(pointers.data, mask.data, value.data, value.data.dtype)
        bits = f"u{before.itemsize}"
        return (before.view(bits) != value.data.view(bits))[mask.data != 0]

    call.memory.access(STORE, pointers.data, mask.data, _width(pointers), changes)
    store(pointers, value, mask, *rest)
    overwritten = pointers.data.size > 1 and changes().any()
    if overwritten and all(frame.f_code.co_name != _ANY_LANE_MAY_WIN for frame, _ in traceback.walk_stack(None)):
        call.memory.races.append("two lanes store different values to one address")


def _atomic(operation, pointers, value, mask, order, scope, atomic=_builder.create_atomic_rmw):
    call.memory.access(ATOMIC, pointers.data, mask.data, _width(pointers))
    if order.name == "ACQUIRE_RELEASE" and pointers.data.size == 1 and mask.data.all():
        call.memory.synchronise(pointers.data.item())
    return atomic(operation, pointers, value, mask, order, scope)


_patched_modules = set()


def _patch_language_once(function, patch=interpreter._patch_lang):
    """Triton patches its language anew for every call of a helper, which takes most of the interpreter's time."""
    if function.__module__ not in _patched_modules:
        _patched_modules.add(function.__module__)
        patch(function)
    return SimpleNamespace(restore=lambda: None)


entry.kernel = _watched_kernel
interpreter._patch_lang = _patch_language_once
interpreter.InterpretedFunction.run = _run
_builder.set_grid_idx = _set_program
_builder.create_masked_load, _builder.create_masked_store, _builder.create_atomic_rmw = _load, _store, _atomic
_builder.create_barrier = lambda: call.memory.barrier()
# It costs several operations for each integer one, and outside Triton's debug mode its verdict is dropped.
_builder.options = dataclasses.replace(_builder.options, sanitize_overflow=False)


def speed_up():
    _patch_language_once(own_work.fn)
    shortcuts.install()


def pytest_addoption(parser):
    parser.addoption("--plain-interpreter", action="store_true", help="do without tests/gpu/shortcuts.py")


def pytest_configure(config):
    if backends.CPU_BACKEND != "triton":
        raise pytest.UsageError("torch_specops was imported before this plugin could select the Triton backend")
    if not config.option.plain_interpreter:
        speed_up()
    config.addinivalue_line("filterwarnings", "ignore:All-NaN:RuntimeWarning")
    config.addinivalue_line("filterwarnings", "ignore:Conversion of an array:DeprecationWarning")


def pytest_report_header():
    return f"Triton {triton.__version__}, interpreted"


@pytest.fixture(autouse=True)
def _seed_interpreter(request):
    _random.seed(f"{request.node.nodeid} {request.config.option.seed}")
