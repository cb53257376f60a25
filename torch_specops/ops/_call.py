"""One call of an op: check the arguments, allocate the outputs, and hand both to the device's kernel by name."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_specops import _C
from torch_specops.backends import Kernel, kernel_for, require_kernels
from torch_specops.ops._checks import Args, Sizes, check_tensors
from torch_specops.ops._inductor import protect
from torch_specops.ops._specs import Spec
from torch_specops.ops._written import check_unshared, check_writable, tensors_in

# A server meets one signature for each batch size and number of rows.
_MAX_SIGNATURES = 2048


class Output(NamedTuple):
    shape: tuple[int, ...]
    dtype: torch.dtype = torch.int32


# An op's outputs by name, in the schema's order, if it has any.
Outputs = Callable[[Args, Sizes], dict[str, Any] | None]


class _Checked(NamedTuple):
    """All that follows from a call's signature: its tensors' layouts and its plain arguments."""

    device: torch.device
    outputs: dict[str, Any]
    kernel: Kernel


class Op:
    """A declared op. `specs` has every tensor argument, in the schema's order."""

    def __init__(self, name: str, specs: dict[str, Spec], outputs: Outputs | None) -> None:
        require_kernels(name)
        self.name, self.specs, self._outputs = name, specs, outputs
        self.overload = getattr(torch.ops.specops, name).default
        arguments = self.overload._schema.arguments
        # The dispatcher drops every keyword that has its default value.
        self.defaults: Args = {argument.name: argument.default_value for argument in arguments}
        self.required = tuple(argument.name for argument in arguments if str(argument.type) == "Tensor")
        self.written = tuple(argument.name for argument in arguments if argument.is_write)
        self._checked: dict[bytes, _Checked] = {}

    def bind(self, positional: tuple[Any, ...], keywords: Args) -> Args:
        args = self.defaults | keywords
        args.update(zip(self.defaults, positional))  # noqa: B905 (passing `strict` is slow)
        return args

    def run(self, *positional: Any, **keywords: Any) -> Any:
        args = self.bind(positional, keywords)
        try:
            signature = _C.signature(args, self.written)
            device, layouts, kernel = checked = self._checked.get(signature) or self._check_real(args)
            outputs = _allocate(layouts, device)
            quicker = kernel(args | outputs, device)
        except (ValueError, TypeError) as error:
            raise self._named(error) from error.__cause__
        if quicker or signature not in self._checked:
            if len(self._checked) >= _MAX_SIGNATURES:
                self._checked.clear()
            self._checked[signature] = checked._replace(kernel=quicker or kernel)
        for name in self.written:
            torch.autograd.graph.increment_version(args[name])
        return _results(outputs)

    def fake(self, *positional: Any, **keywords: Any) -> Any:
        protect()
        try:
            device, layouts = self._check(self.bind(positional, keywords))
        except (ValueError, TypeError) as error:
            raise self._named(error) from error.__cause__
        return _results(_allocate(layouts, device))

    def refuse(self, *positional: Any, **keywords: Any) -> Any:
        """Gets every other layout and device, so that they meet our error and not the dispatcher's."""
        for name, tensor in tensors_in(self.bind(positional, keywords)).items():
            if tensor.layout != torch.strided or tensor.is_quantized:
                raise TypeError(f"specops.{self.name}: {name} must be dense and not quantized")
        return self.run(*positional, **keywords)

    def _check(self, args: Args) -> tuple[torch.device, dict[str, Any]]:
        for name in self.required:
            if args[name] is None:
                raise TypeError(f"{name} must be a tensor, got None")
        sizes = check_tensors(self.specs, args, self.required[0])
        for name, tensor in self._written_in(args).items():
            check_writable(name, tensor)
        outputs = self._outputs(args, sizes) if self._outputs else None
        return args[self.required[0]].device, outputs or {}

    def _check_real(self, args: Args) -> _Checked:
        device, outputs = self._check(args)
        kernel = kernel_for(self.name, device.type)
        if self.written:
            check_unshared(self._written_in(args), tensors_in(args))
        return _Checked(device, outputs, kernel)

    def _written_in(self, args: Args) -> dict[str, Tensor]:
        return tensors_in({name: args[name] for name in self.written})

    def _named(self, error: Exception) -> Exception:
        """Checks and kernels name the argument; the op's name is added here, once."""
        if type(error) in (ValueError, TypeError):
            error.args = (f"specops.{self.name}: {error}",)
        return error


def _allocate(layouts: dict[str, Any], device: torch.device) -> dict[str, Any]:
    # Passing the size by keyword saves a third of the time.
    return {
        name: [torch.empty(size=shape, dtype=dtype, device=device) for shape, dtype in layout]
        if type(layout) is list
        else torch.empty(size=layout[0], dtype=layout[1], device=device)
        for name, layout in layouts.items()
    }


def _results(outputs: dict[str, Any]) -> Any:
    results = tuple(outputs.values())
    return results if len(results) > 1 else results[0] if results else None
