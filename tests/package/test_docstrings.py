import doctest
import importlib
import inspect

import pytest
import torch

import torch_specops
from torch_specops.ops import OP_NAMES
from torch_specops.ops.decode_step import decode_step_

PUBLIC = {name: getattr(torch_specops, name) for name in torch_specops.__all__}
MODULES = sorted({value.__module__ for value in PUBLIC.values() if not inspect.ismodule(value)})


@pytest.mark.parametrize("module", MODULES)
def test_examples_run(module):
    result = doctest.testmod(importlib.import_module(module), extraglobs={"torch": torch, **PUBLIC})
    examples = [value for value in PUBLIC.values() if getattr(value, "__module__", "") == module]
    assert result.failed == 0 and result.attempted >= sum(">>>" in (each.__doc__ or "") for each in examples)


@pytest.mark.parametrize("op", OP_NAMES)
def test_op_documents_every_argument_and_has_an_example(op):
    docstring = PUBLIC[op].__doc__
    assert ">>>" in docstring
    for name in inspect.signature(PUBLIC[op]).parameters:
        assert f"    {name}: " in docstring


@pytest.mark.parametrize("op", OP_NAMES)
def test_function_and_reference_have_the_schemas_signature(op):
    arguments = getattr(torch.ops.specops, op).default._schema.arguments
    expected = [
        (a.name, a.kwarg_only, a.default_value if a.has_default_value() else inspect.Parameter.empty) for a in arguments
    ]
    for function in (decode_step_ if op == "decode_step_" else PUBLIC[op], getattr(torch_specops.reference, op)):
        parameters = inspect.signature(function).parameters.values()
        assert [(p.name, p.kind == p.KEYWORD_ONLY, p.default) for p in parameters] == expected


def test_the_steps_groups_hold_each_of_the_schemas_arguments_once_with_its_default():
    """`test_typed_functions.py` sees each of them reach the op."""
    parameters = dict(inspect.signature(torch_specops.decode_step_).parameters)
    groups = [inspect.signature(PUBLIC[name]).parameters for name in ("History", "Sampling", "Stops", "Controls")]
    *required, controls = (parameters.pop(name) for name in ("history", "sampling", "stops", "controls"))
    assert [each.default for each in required] == [inspect.Parameter.empty] * 3
    # Leaving the controls out must mean what Controls() means.
    assert controls.default is None and set(torch_specops.Controls()) == {None}
    # `ended` is applied around the op, which sees only its effect on `slots`.
    assert parameters.pop("ended").default is None
    grouped = [(each.name, each.default) for group in (parameters, *groups) for each in group.values()]
    flat = [(each.name, each.default) for each in inspect.signature(decode_step_).parameters.values()]
    assert sorted(grouped) == sorted(flat)
