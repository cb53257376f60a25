"""The whole step that `bench` times, under the names that the device tests use."""

from torch_specops.bench.step import step, step_state
from torch_specops.bench.timing import captured

__all__ = ["captured", "step", "step_state"]
