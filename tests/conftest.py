"""Options that every suite shares. This imports nothing beyond pytest, torch and the package."""

from pathlib import Path

import pytest
import torch

from torch_specops import _C, backends


def pytest_addoption(parser):
    group = parser.getgroup("specops")
    group.addoption("--device", default="cpu", help="the device that the ops' tensors are on")
    group.addoption(
        "--examples", type=int, default=100, help="random calls for each op; the other properties scale with it"
    )
    group.addoption("--seed", type=int, default=0, help="the same seed gives the same examples")
    group.addoption(
        "--signatures",
        type=int,
        choices=(1, 2, 3),
        help="keep to this many combinations of dtypes and optional tensors for each op, where each costs a compile",
    )
    group.addoption("--shrink-steps", type=int, default=300, help="calls to spend on shrinking a failure")
    group.addoption("--long", action="store_true", help="also run the tests marked long")


def pytest_sessionstart(session):
    checkout = Path(__file__).resolve().parents[1]
    if Path(_C.__file__).resolve().parent != checkout / "torch_specops":
        raise pytest.UsageError(f"torch_specops._C was loaded from {_C.__file__}, not from the checkout {checkout}")


def pytest_collection_modifyitems(config, items):
    if config.option.long or "long" in config.option.markexpr:
        return
    config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("long")])
    items[:] = [item for item in items if not item.get_closest_marker("long")]


@pytest.fixture(autouse=True)
def _seed_torch(pytestconfig):
    torch.manual_seed(pytestconfig.option.seed)


@pytest.fixture(scope="session")
def device(pytestconfig):
    return torch.device(pytestconfig.option.device)


@pytest.fixture(scope="session")
def emulated(pytestconfig, device):
    """Whether the kernels run under an interpreter or a sanitizer, and so have no time for thousands of draws."""
    return device.type == "cpu" and (backends.CPU_BACKEND != "cpu" or bool(pytestconfig.getoption("runner", None)))


@pytest.fixture(scope="session")
def examples(pytestconfig):
    return pytestconfig.option.examples


@pytest.fixture(scope="session")
def profile(pytestconfig, device):
    """The keywords of `testing.check` that the command line sets."""
    names = ("examples", "seed", "signatures", "shrink_steps")
    return {"device": device} | {name: getattr(pytestconfig.option, name) for name in names}
