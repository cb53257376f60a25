"""The device that a command runs on."""

import importlib
import platform

import torch

from torch_specops import __version__
from torch_specops.backends import backend_for, kernel_for
from torch_specops.cli import CommandError
from torch_specops.cli.info import version_of
from torch_specops.ops import OP_NAMES


def usable_device(name: str) -> torch.device:
    try:
        if name.startswith("npu"):
            importlib.import_module("torch_npu")
        backend_for(torch.device(name).type)
        device = torch.empty(0, device=name).device
        # Loads the backend, whose compiler may be missing.
        kernel_for(min(OP_NAMES), device.type)
    # A build of torch without the device's runtime raises AssertionError.
    except (AssertionError, ImportError, RuntimeError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise CommandError(f"cannot use --device {name}: {cause}") from None
    return device


def describe(device: torch.device) -> str:
    """The first line of a report: what the reader of a bug report would have to ask for."""
    backend, chip = backend_for(device.type), platform.machine()
    versions = {"torch-specops": __version__, "torch": torch.__version__, "Python": platform.python_version()}
    if device.type != "cpu":
        chip = torch.get_device_module(device).get_device_name(device)
    if compiler := {"triton": "triton", "npu": "triton-ascend", "npu-host": "triton-ascend"}.get(backend):
        versions[compiler] = version_of(compiler)
    return f"{backend} backend on {device} ({chip}); " + ", ".join(" ".join(pair) for pair in versions.items())
