"""Faulty implementations, one module for each kind of fault. Importing this lists them all in `FAULTS`."""

from tests.faults import beams, counting, distributions, kernels, padding, rows, state, step, stops, thinking, trees  # noqa: F401
from tests.faults.catalogue import FAULTS

__all__ = ["FAULTS"]
