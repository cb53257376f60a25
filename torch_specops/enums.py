"""Names for the integer codes that the ops return."""

from enum import IntEnum


class Status(IntEnum):
    """Whether the rows that a request needed could be sampled."""

    OK = 0
    ALL_BANNED = 1
    """Every token is -inf."""
    NOT_FINITE = 2
    """A logit is NaN or +inf."""
    NOT_PROBABILITIES = 3
    """The row's `draft_probs` cannot be a distribution."""


class StopReason(IntEnum):
    """Why a request ended. When one token meets several rules, the lowest code wins."""

    NONE = 0
    STOP_ID = 1
    STOP_STRING = 2
    LENGTH = 3
