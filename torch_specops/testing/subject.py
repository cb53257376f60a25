"""Runs the function under test on private copies of its arguments, and compares results."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from torch_specops import reference
from torch_specops.ops._written import tensors_in
from torch_specops.testing.calls import Args, parameters_of, returned_by, written_by
from torch_specops.testing.views import copy_view, same_memory

Results = dict[str, Tensor]
REFERENCE = "the reference"


@dataclass(frozen=True)
class Subject:
    """A function with an op's signature, the device that it runs on, and the features that it lacks."""

    op: str
    function: Callable[..., Any]
    device: torch.device | str = "cpu"
    lacks: frozenset[str] = frozenset()

    def __call__(self, args: Args) -> Results:
        """What the function returns or writes, on the CPU. Fails if it changes any other memory of its arguments."""
        copies = map_tensors(args, lambda tensor: copy_view(tensor, self.device))
        returned = invoke(self.op, self.function, copies)
        after = map_tensors(copies, lambda tensor: tensor if tensor.is_cpu else copy_view(tensor, "cpu"))
        originals = tensors_in(args)
        for name, tensor in tensors_in(after).items():
            if name.partition("[")[0] in written_by(self.op):
                expected = copy_view(originals[name], "cpu").copy_(tensor)
                require(same_memory(tensor, expected), f"memory outside the view {name} was written")
            else:
                require(same_memory(tensor, originals[name]), f"{name} is only read, but it changed")
        results = _name_results(self.op, after, returned)
        if "int32_results" in self.lacks and self.op != "spec_info_filter":
            results |= {
                name: results[name].int() for name in returned_by(self.op) if results[name].dtype == torch.int64
            }
        return results


def expected_of(op: str, args: Args) -> Results:
    copies = args | map_tensors({name: args[name] for name in written_by(op)}, torch.clone)
    return _name_results(op, copies, invoke(op, getattr(reference, op), copies))


def invoke(op: str, function: Callable[..., Any], args: Args) -> Any:
    """Required arguments go by position, so the function may call them what it likes."""
    keywords = {name: args[name] for name in parameters_of(op, keywords=True) if name in args}
    return function(*(args.get(name) for name in parameters_of(op, keywords=False)), **keywords)


def map_tensors(args: Args, change: Callable[[Tensor], Any]) -> Args:
    return cast(Args, tree_map_only(Tensor, change, args))


def require(condition: object, message: str) -> None:
    """Like `assert`, but it survives `python -O`."""
    if not condition:
        raise AssertionError(message)


def differs(first: Tensor, second: Tensor) -> Tensor:
    """Elementwise inequality under which NaN equals NaN."""
    return (first != second) & ((first == first) | (second == second))


def require_alike(got: Results, expected: Results, other: str) -> None:
    """Require the same names, shapes and dtypes. `other` says where the expected results come from."""
    require(got.keys() == expected.keys(), f"the results are {list(got)}, but {other} gives {list(expected)}")
    for name, value in got.items():
        mine, theirs = (f"{tensor.dtype} {list(tensor.shape)}" for tensor in (value, expected[name]))
        require(mine == theirs, f"{name} is {mine}, but {other} gives {theirs}")


def require_equal(got: Results, expected: Results, other: str) -> None:
    require_alike(got, expected, other)
    for name, value in got.items():
        require_none(differs(value, expected[name]), name, value, expected[name], other)


def require_none(wrong: Tensor, name: str, got: Tensor, expected: Tensor, other: str = REFERENCE) -> None:
    if wrong.any():
        index = wrong.nonzero()[0].tolist()
        mine, theirs = got[tuple(index)].item(), expected[tuple(index)].item()
        raise AssertionError(f"{name}{index or ''} is {mine}, but {other} gives {theirs}")


def _name_results(op: str, args: Args, returned: Any) -> Results:
    names, written = returned_by(op), tensors_in({name: args[name] for name in written_by(op)})
    if not names:
        return written
    if op == "spec_info_filter":
        fields, ids = returned
        results = tensors_in({"fields": list(fields), "ids": ids})
    else:
        values = [returned] if isinstance(returned, Tensor) else list(returned or ())
        require(len(values) == len(names), f"{op} returns {', '.join(names)}; got {len(values)} results")
        results = dict(zip(names, values, strict=True))
    return {name: value.cpu() for name, value in results.items()} | written
