"""`python -m torch_specops info`: what a bug report needs."""

import argparse
import importlib.metadata
import platform

import torch

import torch_specops
from torch_specops import _C, backends

_OPTIONAL_PACKAGES = ("numpy", "triton", "torch_npu", "triton-ascend", "transformers", "xgrammar", "hypothesis")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """This command has no options."""


def run(args: argparse.Namespace) -> int:
    lines = {
        "torch-specops": torch_specops.__version__,
        "python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "torch": torch.__version__,
        **{package: version_of(package) for package in _OPTIONAL_PACKAGES},
        **{f"{kind} backend": f"{backends.backend_for(kind)} ({_devices(kind)})" for kind in ("cpu", "cuda", "npu")},
        "instruction set": f"{_C.instruction_set()} (this machine runs {', '.join(_C.instruction_sets())})",
        "host threads": f"{torch.get_num_threads()} (OpenMP)" if _C.has_openmp() else "1 (built without OpenMP)",
        "SPECOPS_CHECK": "on" if backends.CHECK_VALUES else "off",
    }
    width = max(map(len, lines))
    print("\n".join(f"{name:{width}}  {value}" for name, value in lines.items()))
    return 0


def version_of(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "not installed"


def _devices(kind: str) -> str:
    if kind == "cpu":
        return "host"
    module = getattr(torch, kind, None)
    if module is None or not module.is_available():
        return "no device"
    return ", ".join(module.get_device_name(index) for index in range(module.device_count()))
