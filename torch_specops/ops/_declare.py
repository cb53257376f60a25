"""`op` makes a `torch.ops.specops` op out of a reference's signature, and returns the function that calls it."""

import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar, cast, overload

import torch
from torch import Tensor

from torch_specops.exporting import exportable
from torch_specops.ops import _gradients, _views
from torch_specops.ops._call import Op, Outputs
from torch_specops.ops._specs import SPECS

_P = ParamSpec("_P")
_R = TypeVar("_R")

OPS: dict[str, Op] = {}
OP_NAMES: list[str] = []

_library = torch.library.Library("specops", "DEF")
# Integers are symbolic, since a plain `int` would recompile for each value.
_SCHEMA_TYPES: dict[object, str] = {
    Tensor: "Tensor",
    Tensor | None: "Tensor?",
    Sequence[Tensor]: "Tensor[]",
    list[Tensor]: "Tensor[]",
    int: "SymInt",
    int | None: "SymInt?",
    float | None: "float?",
    bool: "bool",
}


@overload
def op(reference: Callable[_P, Any], outputs: Outputs, /, *, returns: type[_R], **rest: Any) -> Callable[_P, _R]: ...
@overload
def op(
    reference: Callable[_P, _R], outputs: Outputs | None = None, /, *, returns: str = "", **rest: Any
) -> Callable[_P, _R]: ...
def op(
    reference: Callable[..., Any],
    outputs: Outputs | None = None,
    /,
    *,
    returns: Any = "",
    writes: Sequence[str] = (),
    differentiates: Sequence[str] = (),
    public: bool = True,
    **specs: Any,
) -> Callable[..., Any]:
    """Declare an op. A name that matches no argument, or a tensor that has no spec, fails at import.

    Args:
        reference: gives the op its name, its arguments and its docstring. The op never calls it.
        outputs: checks what the specs cannot, and gives each output's shape and dtype.
        returns: the NamedTuple of several results, or the schema's name for a single one.
        writes: the arguments that are written in place.
        differentiates: the arguments on which float results depend; see `_gradients.py`.
        public: False for a stage that only the package calls. It is left out of `OPS`.
        specs: a `Spec` for each tensor that `SPECS` lacks or has otherwise.
    """
    name, signature = reference.__name__, inspect.signature(reference)
    kinds = {argument: _SCHEMA_TYPES[each.annotation] for argument, each in signature.parameters.items()}
    tensors = [argument for argument, kind in kinds.items() if kind in ("Tensor", "Tensor?")]
    if strangers := {*specs}.difference(tensors) | {*writes, *differentiates}.difference(kinds):
        raise TypeError(f"{name} has no tensor argument named {', '.join(sorted(strangers))}")
    if unknown := set(tensors).difference(SPECS, specs):
        raise TypeError(f"{name} has no spec for {', '.join(sorted(unknown))}")

    kinds |= {own: kinds[own].replace("Tensor", f"Tensor({alias}!)") for own, alias in zip(writes, "ab", strict=False)}
    arguments = _argument_list(signature, lambda each: f"{kinds[each.name]} {each.replace(annotation=each.empty)}")
    named = None if isinstance(returns, str) else exportable(returns, f"{__package__}.{name.rstrip('_')}")
    results = _named_results(named) if named else f"Tensor {returns}" if signature.return_annotation else "()"
    _library.define(f"{name}({arguments}) -> {results}", tags=(torch.Tag.pt2_compliant_tag,))

    declared = Op(name, {argument: (SPECS | specs)[argument] for argument in tensors}, outputs)
    for key in ("CPU", "CUDA", "PrivateUse1"):
        _library.impl(name, declared.run, key)
    _library.impl(name, declared.refuse, "CompositeExplicitAutograd")
    torch.library.register_fake(declared.overload, declared.fake, lib=_library)
    _gradients.register(declared, differentiates, _library)
    if writes:
        _views.register(declared, arguments, results)
    if public:
        OPS[name] = declared
        OP_NAMES.append(name)

    caller = _caller(signature, declared, named)
    caller.__doc__, caller.__module__ = reference.__doc__, sys._getframe(1).f_globals["__name__"]
    caller.__annotations__ = reference.__annotations__ | ({"return": named} if named else {})
    return caller


def _argument_list(signature: inspect.Signature, text_of: Callable[[inspect.Parameter], str]) -> str:
    positional = [text_of(each) for each in signature.parameters.values() if each.kind is not each.KEYWORD_ONLY]
    keywords = [text_of(each) for each in signature.parameters.values() if each.kind is each.KEYWORD_ONLY]
    return ", ".join(positional + ["*"] * bool(keywords) + keywords)


def _named_results(named: Any) -> str:
    return f"({', '.join(f'{_SCHEMA_TYPES[kind]} {name}' for name, kind in named.__annotations__.items())})"


def _as_list(name: str, tensors: Sequence[Tensor]) -> list[Tensor]:
    if isinstance(tensors, Tensor):
        raise TypeError(f"{name} must be a list of tensors; for one tensor, pass [tensor]")
    return list(tensors)


def _caller(signature: inspect.Signature, declared: Op, named: Any) -> Callable[..., Any]:
    """Written out as source, as dataclasses are, so that Python checks the call and Dynamo caches each op apart."""

    def passed(each: inspect.Parameter) -> str:
        value = f"as_list({each.name!r}, {each.name})" if each.annotation == Sequence[Tensor] else each.name
        return f"{each.name}={value}" if each.kind is each.KEYWORD_ONLY else value

    call = f"overload({', '.join(map(passed, signature.parameters.values()))})"
    arguments = _argument_list(signature, lambda each: str(each.replace(annotation=each.empty)))
    scope: dict[str, Any] = {"overload": declared.overload, "named": named, "as_list": _as_list}
    exec(f"def {declared.name}({arguments}): return {f'named(*{call})' if named else call}", scope)
    return cast(Callable[..., Any], scope[declared.name])
