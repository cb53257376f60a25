"""Options that every suite shares. This imports nothing beyond pytest, torch and the package."""

import inspect
import sys
from pathlib import Path

import pytest
import torch

from torch_specops import _C, backends

LONG = pytest.StashKey()
# Those tests need triton-ascend, and a plugin that make/npu.mk passes with -p.
collect_ignore = [] if "tests.npu.host" in sys.modules else ["npu"]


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


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if config.option.long or "long" in config.option.markexpr:
        return
    config.stash[LONG] = [item for item in items if item.get_closest_marker("long")]
    config.hook.pytest_deselected(items=config.stash[LONG])
    items[:] = [item for item in items if not item.get_closest_marker("long")]


def pytest_terminal_summary(terminalreporter, config):
    """Says what lies under the given folders and was left out."""
    tests = Path(__file__).resolve().parent
    left_out = [tests / "peers"]
    for conftest in filter(inspect.ismodule, config.pluginmanager.get_plugins()):
        left_out += [
            Path(conftest.__file__).resolve().parent / name for name in getattr(conftest, "collect_ignore", ())
        ]
    for path in sorted(left_out):
        if any(Path(given).resolve() in path.parents for given in config.args):
            own = path.relative_to(tests)
            terminalreporter.line(f"Not run: tests/{own} needs a set-up of its own; make test-{own.parts[0]} has it")
    if count := len(config.stash.get(LONG, ())):
        terminalreporter.line(f"Not run: {count} tests marked long; pass --long")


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
