"""Runs several kernels in one launch."""

import inspect
import linecache
from typing import Any

import triton.language as tl

from torch_specops.triton_kernels.portable.launch import split_name, unspecialized


def fuse(name: str, *stages: Any) -> Any:
    """A kernel whose programs run each stage in turn, and which has all of their parameters.

    A stage may read only what its own program wrote earlier, so all must share out their items alike. It is a kernel,
    or (kernel, {its name for a value: the call's name for it}).
    """
    scope: dict[str, Any] = {"tl": tl, "__name__": __name__}
    parameters, calls = {}, []
    for stage in stages:
        kernel, renamed = stage if isinstance(stage, tuple) else (stage, {})
        passed = []
        for parameter in inspect.signature(kernel.fn).parameters.values():
            value, suffix = split_name(parameter.name)
            passed.append(renamed.get(value, value) + suffix)
            parameters[passed[-1]] = "" if parameter.annotation is parameter.empty else ": tl.constexpr"
        scope[kernel.fn.__name__] = kernel
        calls.append(f"    {kernel.fn.__name__}({', '.join(passed)})\n")
    source = f"def {name}({', '.join(map(''.join, parameters.items()))}):\n" + "    tl.debug_barrier()\n".join(calls)
    # Triton compiles a function from its source, which it asks `inspect` for.
    filename = f"<{name}>"
    linecache.cache[filename] = len(source), None, source.splitlines(keepends=True), filename
    exec(compile(source, filename, "exec"), scope)
    return unspecialized(scope[name])
