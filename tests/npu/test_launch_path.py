"""The way to a real device, as far as it can be followed without one. Each test needs a process of its own."""

import os
import subprocess
import sys
import textwrap

import pytest

# torch_npu cannot be imported without CANN, so this offers the two things that we use of it.
STAND_IN = """
import contextlib, sys, types, torch
torch.utils.rename_privateuse1_backend("npu")
current = [0]

@contextlib.contextmanager
def device(chosen):
    before, current[0] = current[0], chosen.index
    try:
        yield
    finally:
        current[0] = before

torch_npu = types.SimpleNamespace(npu=types.SimpleNamespace(device=device), get_npu_format=lambda tensor: 2)

from torch_specops import backends

def ban_on_second_device(rows=1):
    args = {"logits": torch.zeros(rows, 2), "cu_rows": torch.arange(rows + 1), "num_prompt_rows": None}
    args |= {"bitmask": torch.ones(rows, 1, dtype=torch.int32), "mask_starts": torch.arange(rows), "mask_rows": None}
    backends.kernel_for("apply_grammar_bitmask_", "npu")(args, torch.device("npu:1"))
    return args["logits"]

def error():
    try:
        ban_on_second_device()
    except (ImportError, ValueError) as raised:
        return f"{type(raised).__name__}: {raised}"
"""


def output_of(*scripts):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SPECOPS_")}
    script = "\n".join(map(textwrap.dedent, scripts))
    run = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    return run.stdout.splitlines()


def test_a_launch_uses_the_tensors_device_its_stream_and_its_cores():
    assert output_of(
        STAND_IN,
        """
        sys.modules["torch_npu"] = torch_npu
        from torch_specops.csrc_npu.host import driver
        driver.install()
        driver.HostDriver.get_current_device = lambda self: current[0]
        driver.HostDriver.get_current_stream = lambda self, index: f"stream-{index}"
        driver.HostDriver.get_device_properties = lambda self, i: {"max_shared_mem": 0, "num_vectorcore": (48, 40)[i]}
        launch = driver.HostLauncher.__call__
        driver.HostLauncher.__call__ = lambda self, *given: print(*given[:4]) or launch(self, *given)
        print(ban_on_second_device(rows=99).unique(dim=0).tolist(), current)
        """,
    ) == ["40 1 1 stream-1", "40 1 1 stream-1", "[[0.0, -inf]] [0]"]


@pytest.fixture(scope="module")
def refusals():
    return output_of(
        STAND_IN,
        """
        print(sorted({"triton", "torch_npu", "ascendnpuir"} & sys.modules.keys()))
        print(error())
        sys.modules |= {"torch_npu": torch_npu, "triton": None}
        print(error())
        del sys.modules["triton"]
        from triton.backends import backends as vendors
        vendors["nvidia"] = vendors.pop("ascend")
        print(error())
        vendors["ascend"] = vendors.pop("nvidia")
        torch_npu.get_npu_format = lambda tensor: 29
        print(error())
        """,
    )


def test_importing_the_package_imports_no_vendor_library(refusals):
    assert refusals[0] == "[]"


@pytest.mark.parametrize(
    ("line", "cause"), [(1, "need torch_npu,"), (2, "need triton,"), (3, "need triton-ascend, but this is Triton")]
)
def test_a_missing_or_wrong_library_says_what_to_install(refusals, line, cause):
    assert refusals[line].startswith(f"ImportError: the Ascend kernels {cause}")
    assert refusals[line].endswith("pip install '.[npu]'")


def test_a_private_storage_format_is_refused(refusals):
    assert refusals[4].startswith("ValueError: logits is stored in the private format 29")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("acme", "specops.apply_grammar_bitmask_: there are no kernels for 'acme' devices"),
        ("npu", "the Ascend kernels need torch_npu"),
    ],
)
def test_private_use_tensors_reach_ascend_only_if_they_are_npu_tensors(name, message):
    (printed,) = output_of(
        f"""
        import torch, torch_specops
        torch.utils.backend_registration._setup_privateuseone_for_python_backend("{name}")
        shapes = [((1, 2), torch.float32), ((2,), torch.int32), ((1, 1), torch.int32), ((1,), torch.int32)]
        try:
            torch_specops.apply_grammar_bitmask_(*(torch._C._acc.create_empty_tensor(*shape) for shape in shapes))
        except (ImportError, ValueError) as error:
            print(error)
        """
    )
    assert printed.startswith(message)
