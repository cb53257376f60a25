import sys
from types import SimpleNamespace

import pytest

from torch_specops.integrations._reports import warn_once


@pytest.fixture(autouse=True)
def nothing_said_yet():
    warn_once.cache_clear()


@pytest.fixture
def pretend_installed(monkeypatch):
    """Makes a module importable that has the given attributes and nothing else, not even submodules."""

    def install(name, **attributes):
        module = SimpleNamespace(__spec__=None, **attributes)
        monkeypatch.setitem(sys.modules, name, module)
        return module

    return install
