import sys
from types import SimpleNamespace

import pytest


@pytest.fixture
def pretend_installed(monkeypatch):
    """Makes a module importable that has the given attributes and nothing else, not even submodules."""

    def install(name, **attributes):
        module = SimpleNamespace(__spec__=None, **attributes)
        monkeypatch.setitem(sys.modules, name, module)
        return module

    return install
