"""Turns a schema, its tensor specs and an allocator into a `torch.ops.specops` op with a fake."""

import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torch_specops.backends import kernel_for
from torch_specops.ops._arguments import Args, Sizes, Spec, check_tensors, resolve_specs
from torch_specops.ops._written import check_unshared, check_writable

# Checks an op's plain arguments and returns its uninitialised outputs, by name and in the schema's order.
Allocate = Callable[[Args, Sizes], dict[str, Any]]

_library = torch.library.Library("specops", "DEF")
_DISPATCH_KEYS = ("CPU", "CUDA", "PrivateUse1")

OP_NAMES: list[str] = []


def define(schema: str, allocate: Allocate | None = None, /, **specs: Spec) -> Any:
    """Register an op and return its overload."""
    name = _library.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    overload = getattr(torch.ops.specops, name).default
    op = _Op(name, overload._schema.arguments, specs, allocate)
    for key in _DISPATCH_KEYS:
        _library.impl(name, op.run, key)
    _library.impl(name, op.refuse, "CompositeExplicitAutograd")
    _library.impl(name, torch.library.fallthrough_kernel, "Autograd")
    torch.library.register_fake(overload, op.fake, lib=_library)
    OP_NAMES.append(name)
    return overload


def new_ints(like: Tensor, *shape: int) -> Tensor:
    return like.new_empty(*shape, dtype=torch.int32)


def new_ints_each(like: Tensor, names: tuple[str, ...], *shape: int) -> dict[str, Tensor]:
    """Outputs of one shape. `empty_like` is the cheapest way to allocate, which shows on small inputs."""
    first = new_ints(like, *shape)
    return {name: torch.empty_like(first) if index else first for index, name in enumerate(names)}


def new_floats(like: Tensor, *shape: int) -> Tensor:
    return like.new_empty(*shape, dtype=torch.float32)


class _Op:
    def __init__(self, name: str, arguments: list[Any], specs: dict[str, Spec], allocate: Allocate | None) -> None:
        self.name = name
        self.allocate = allocate
        self.names = [argument.name for argument in arguments]
        # The dispatcher drops every keyword that has its default value.
        self.defaults = {argument.name: argument.default_value for argument in arguments}
        self.required = [argument.name for argument in arguments if str(argument.type) == "Tensor"]
        self.written = [argument.name for argument in arguments if argument.is_write]
        ordered = {name: specs[name] for name in self.names if name in specs}
        self.specs = {
            (no_slots, no_param_slots, flat): resolve_specs(
                ordered, ("slots",) * no_slots + ("param_slots",) * no_param_slots, flat
            )
            for no_slots, no_param_slots, flat in itertools.product((False, True), repeat=3)
        }

    def run(self, *positional: Any, **keywords: Any) -> Any:
        return self._call(positional, keywords, real=True)

    def fake(self, *positional: Any, **keywords: Any) -> Any:
        return self._call(positional, keywords, real=False)

    def refuse(self, *positional: Any, **keywords: Any) -> Any:
        """Gets every other layout and device, so that they meet our error and not the dispatcher's."""
        for name, value in (dict(zip(self.names, positional, strict=False)) | keywords).items():
            for tensor in value if isinstance(value, list) else [value]:
                if isinstance(tensor, Tensor) and (tensor.layout != torch.strided or tensor.is_quantized):
                    raise TypeError(f"specops.{self.name}: {name} must be dense and not quantized")
        return self._call(positional, keywords, real=True)

    def _call(self, positional: tuple[Any, ...], keywords: Args, real: bool) -> Any:
        args = self.defaults | keywords
        args.update(zip(self.names, positional))  # noqa: B905 (passing `strict` is slow)
        try:
            device, sizes = self._check(args, real)
            outputs = self.allocate(args, sizes) if self.allocate else {}
            if real:
                kernel_for(self.name, device.type)(args | outputs, device)
        except (ValueError, TypeError) as error:
            # Checks and kernels name the argument; the op's name is added here, once.
            if type(error) in (ValueError, TypeError):
                error.args = (f"specops.{self.name}: {error}",)
            raise
        if self.written:
            if real:
                torch.autograd.graph.increment_version([args[name] for name in self.written])
            return None
        results = tuple(outputs.values())
        return results if len(results) > 1 else results[0]

    def _check(self, args: Args, real: bool) -> tuple[torch.device, Sizes]:
        for name in self.required:
            if args[name] is None:
                raise TypeError(f"{name} must be a tensor, got None")
        first = self.required[0]
        device = args[first].device
        variant = (args.get("slots") is None, args.get("param_slots") is None, args.get("flat_drafts", False))
        sizes = check_tensors(self.specs[variant], args, device, first)
        for name in self.written:
            check_writable(name, args[name])
            if real:
                check_unshared(name, args)
        return device, sizes
