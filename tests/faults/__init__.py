"""Faulty implementations, one module for each kind of fault. Importing this lists them all in `FAULTS`."""

from tests.faults import (  # noqa: F401
    beams,
    counting,
    distributions,
    kernels,
    padding,
    rows,
    state,
    step,
    stops,
    tables,
    thinking,
    trees,
)
from tests.faults.catalogue import FAULTS

__all__ = ["FAULTS"]
