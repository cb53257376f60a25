"""Every argument of `torch_specops.<op>` reaches `torch.ops.specops.<op>`. No kernel runs, so any values will do."""

import inspect

import pytest
import torch
from torch.overrides import TorchFunctionMode

import torch_specops
from torch_specops.ops import OP_NAMES

SCHEMAS = {op: getattr(torch.ops.specops, op).default._schema for op in OP_NAMES}
GROUPS = {
    "history": torch_specops.History,
    "sampling": torch_specops.Sampling,
    "stops": torch_specops.Stops,
    "controls": torch_specops.Controls,
}


def step_in_groups(**flat):
    """Each argument goes into the group that has a field of its name, and a group with none is left out."""
    fields = {
        name: {field: flat.pop(field) for field in group._fields if field in flat} for name, group in GROUPS.items()
    }
    return torch_specops.decode_step_(**flat, **{name: GROUPS[name](**own) for name, own in fields.items() if own})


TYPED = {op: getattr(torch_specops, op) for op in OP_NAMES} | {"decode_step_": step_in_groups}


class Reached(Exception):
    """Carries the op's name and arguments out of the dispatcher."""


class StopAtOp(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        if str(function).startswith("specops."):
            raise Reached(str(function).split(".")[1], args, kwargs or {})
        return function(*args, **(kwargs or {}))


def telling_value(argument, index):
    """Neither the argument's default nor any other argument's value. Tensors are told apart by identity."""
    kind = str(argument.type.getElementType() if isinstance(argument.type, torch.OptionalType) else argument.type)
    return {
        "Tensor": torch.zeros(1),
        "List[Tensor]": [torch.zeros(1), torch.zeros(1)],
        "int": 100 + index,
        "float": 100.5 + index,
        "bool": not argument.default_value,
    }[kind]


def identity(value):
    if isinstance(value, list | tuple):
        return list(map(identity, value))
    return id(value) if isinstance(value, torch.Tensor) else value


def lost_arguments(op, function):
    """The arguments that arrive changed, when the optional ones are given none, one and all at a time."""
    arguments, lost = SCHEMAS[op].arguments, set()
    values = {argument.name: telling_value(argument, index) for index, argument in enumerate(arguments)}
    defaults = {argument.name: argument.default_value for argument in arguments if argument.has_default_value()}
    for optional in ([], *([name] for name in defaults), defaults):
        given = {name: value for name, value in values.items() if name not in defaults or name in optional}
        with pytest.raises(Reached) as reached, StopAtOp():
            function(**given)
        reached_op, positional, keywords = reached.value.args
        assert reached_op == op
        arrived = defaults | dict(zip(values, positional, strict=False)) | keywords
        lost |= {name for name, value in (defaults | given).items() if identity(arrived[name]) != identity(value)}
    return lost


def test_the_step_and_its_groups_have_each_of_the_schemas_arguments_once():
    parameters = inspect.signature(torch_specops.decode_step_).parameters
    names = [field for name in parameters for field in (GROUPS[name]._fields if name in GROUPS else [name])]
    assert sorted(names) == sorted(["ended", *(each.name for each in SCHEMAS["decode_step_"].arguments)])


@pytest.mark.parametrize("op", [op for op in OP_NAMES if op != "decode_step_"])
def test_typed_function_has_the_schemas_arguments(op):
    parameters = inspect.signature(getattr(torch_specops, op)).parameters.values()
    assert [(each.name, each.kind is each.KEYWORD_ONLY) for each in parameters] == [
        (each.name, each.kwarg_only) for each in SCHEMAS[op].arguments
    ]


@pytest.mark.parametrize("op", OP_NAMES)
def test_every_argument_reaches_the_op(op):
    assert lost_arguments(op, TYPED[op]) == set()


@pytest.mark.parametrize("op", [op for op in OP_NAMES if "param_slots" in str(SCHEMAS[op])])
def test_a_dropped_argument_shows(op):
    def drops(param_slots=None, **others):
        return TYPED[op](**others)

    assert lost_arguments(op, drops) == {"param_slots"}


def test_swapped_arguments_show():
    def swaps(min_n, max_n, latest=False, periodic=False, **others):
        return torch_specops.ngram_propose(min_n=max_n, max_n=min_n, latest=periodic, periodic=latest, **others)

    assert lost_arguments("ngram_propose", swaps) == {"min_n", "max_n", "latest", "periodic"}
