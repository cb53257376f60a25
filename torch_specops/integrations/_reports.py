"""What the adapters report to an engine: the options left to it, and the requests that cannot be sampled."""

import functools
import logging
from collections.abc import Mapping

from torch import Tensor

from torch_specops.enums import Status

logger = logging.getLogger("torch_specops.integrations")

_CAUSES = {
    Status.ALL_BANNED: "every token is banned",
    Status.NOT_FINITE: "a logit is NaN or +inf",
    Status.NOT_PROBABILITIES: "the drafter gave no distribution",
}


def left_to(engine: str, what: str, unsupported: Mapping[str, object]) -> bool:
    """Whether one of the unsupported options is on. If so, the log says that the engine does `what` itself."""
    reasons = ", ".join(name for name, on in unsupported.items() if on)
    if reasons:
        warn_once(f"{engine}'s own code does the {what}, because of {reasons}")
    return bool(reasons)


@functools.cache
def warn_once(message: str) -> None:
    logger.warning("torch-specops: %s", message)


def fatal_status(status: Tensor, num_new: Tensor) -> Tensor:
    """The statuses of the requests that got no token. A later row that failed is the next step's first."""
    return status.masked_fill(num_new > 0, Status.OK)


def report_unsampled(request_id: str, status: int) -> str:
    """Logs why a request ends without a token, and returns the message for its client."""
    cause = _CAUSES[Status(status)]
    logger.error("torch-specops: request %s ends with an error, because %s", request_id, cause)
    return f"No token can be sampled, because {cause}"
