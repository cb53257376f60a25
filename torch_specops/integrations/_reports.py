"""What the adapters tell an engine's log."""

import functools
import logging
from collections import deque
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from torch_specops.enums import Status

logger = logging.getLogger("torch_specops.integrations")

_CAUSES = {Status.ALL_BANNED: "every token is banned", Status.NOT_FINITE: "a logit is NaN or +inf"}


def named(options: Mapping[str, object]) -> str:
    """The options that are on, for a message. Empty if none is."""
    return ", ".join(name for name, on in options.items() if on)


@functools.cache
def left_to(engine: str, what: str, reason: str) -> None:
    """Says it once in a process, however many steps it holds for."""
    logger.warning("torch-specops: %s's own code does the %s, because of %s", engine, what, reason)


class Unsampled:
    """Engines need a token from every request, so one that has none gets token 0. This logs that it did.

    Nothing waits for a device: its statuses are read by the first later call that finds them copied.
    """

    def __init__(self) -> None:
        self.copies: deque[tuple[Tensor, torch.Event | None, Sequence[str] | None]] = deque()
        self.failing: set[str] = set()

    def report(self, status: Tensor, num_new: Tensor, num_owed: Tensor | int, ids: Sequence[str] | None = None) -> None:
        """A request that got its tokens is not reported: a later row of it that failed is the next step's first."""
        status = status.masked_fill(num_new >= num_owed, Status.OK)
        copy = status.to("cpu", non_blocking=True)
        self.copies.append((copy, _mark(status.device), None if ids is None else tuple(ids)))
        while self.copies and (self.copies[0][1] is None or self.copies[0][1].query()):
            copy, _, ids = self.copies.popleft()
            self._log(copy.tolist(), ids)

    def _log(self, statuses: list[int], ids: Sequence[str] | None) -> None:
        names = [f"at batch position {place}" for place in range(len(statuses))] if ids is None else ids
        failing = {name: Status(status) for name, status in zip(names, statuses, strict=True) if status}
        # A request that fails at every step is logged at the first.
        for name in sorted(failing.keys() - self.failing):
            logger.error("torch-specops: request %s gets token 0, because %s", name, _CAUSES[failing[name]])
        self.failing = set(failing)


def _mark(device: torch.device) -> torch.Event | None:
    """An event that follows the work queued so far. The host has no queue."""
    if device.type == "cpu":
        return None
    event = torch.Event(device)
    event.record()
    return event
