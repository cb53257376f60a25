"""A mutant is an implementation that is right but for the one fault that its docstring names."""

import functools
import inspect
from collections.abc import Callable
from typing import NamedTuple

import torch

from torch_specops import reference, testing


class Mutant(NamedTuple):
    op: str
    function: Callable
    caught_by: str
    # The fault as one of our kernels would have it. That is `function`, unless it draws its own random numbers: those
    # differ from the reference on any sampled call, fault or no fault.
    in_kernel: Callable

    @property
    def name(self):
        return self.function.__name__

    def __str__(self):
        return f"{self.op}-{self.name}"

    def counterexample(self, **options):
        """What the property finds from random examples alone, or None."""
        try:
            testing.check(self.op, self.function, properties=[self.caught_by], **options)
        except testing.Counterexample as counterexample:
            return counterexample
        return None


class Call:
    """An op's arguments as attributes, with defaults filled in."""

    def __init__(self, op, positional, keywords):
        self._op = op
        bound = inspect.signature(getattr(reference, op)).bind(*positional, **keywords)
        bound.apply_defaults()
        self._arguments = bound.arguments
        vars(self).update(bound.arguments)

    def run(self, **changes):
        """Call the reference, with some arguments replaced."""
        return getattr(reference, self._op)(**self._arguments | changes)

    def run_host_kernel(self, **changes):
        """The same through the op, for batches too large for the reference."""
        return getattr(torch.ops.specops, self._op)(**self._arguments | changes)

    @property
    def first_sampling_rows(self):
        return self.cu_rows[:-1] + (0 if self.num_prompt_rows is None else self.num_prompt_rows)


MUTANTS: list[Mutant] = []


def mutant(op, caught_by="equals_reference", *, in_kernel=None):
    """Turn a function of one `Call` into one with the op's signature, and list it."""

    def with_signature(body):
        @functools.wraps(body)
        def function(*positional, **keywords):
            return body(Call(op, positional, keywords))

        function.__signature__ = inspect.signature(getattr(reference, op))
        return function

    def declare(body):
        function = with_signature(body)
        MUTANTS.append(Mutant(op, function, caught_by, with_signature(in_kernel or body)))
        return function

    return declare
