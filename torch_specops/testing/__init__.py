"""Checks any function with an op's signature against the op's properties. Needs the `testing` extra."""

try:
    import hypothesis  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"torch_specops.testing needs {error.name}: run pip install '.[testing]' in a clone of torch-specops",
        name=error.name,
    ) from None

from torch_specops.testing.calls import OPS
from torch_specops.testing.checking import check, check_engine, properties_of, replay, replay_engine
from torch_specops.testing.counterexample import Counterexample
from torch_specops.testing.engine import ENGINE_OPS
from torch_specops.testing.features import FEATURES
from torch_specops.testing.properties import PROPERTIES
from torch_specops.testing.strategies import Scale, arguments
from torch_specops.testing.views import strided

__all__ = [
    "ENGINE_OPS",
    "FEATURES",
    "OPS",
    "PROPERTIES",
    "Counterexample",
    "Scale",
    "arguments",
    "check",
    "check_engine",
    "properties_of",
    "replay",
    "replay_engine",
    "strided",
]
