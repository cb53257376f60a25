"""Decides whether a result is right where fp32 allows more than one.

Nothing here is a tolerance on results as such. Each bound follows one formula of an op through fp32, and a result
that differs from the reference passes only if some values inside those bounds lead to it.
"""

from collections.abc import Callable
from typing import Any

from torch_specops.testing.calls import Args, batch_size, live_requests
from torch_specops.testing.ops import rules_of
from torch_specops.testing.subject import REFERENCE, Results, differs, expected_of, require_alike, require_equal


def require_right(op: str, args: Args, got: Results) -> None:
    """Require the reference's results, or ones that are shown to lie within rounding of them."""
    expected = expected_of(op, args)
    require_alike(got, expected, REFERENCE)
    if not any(differs(got[name], expected[name]).any() for name in got):
        return
    if hasattr(rules_of(op), "require_within_rounding"):
        rules_of(op).require_within_rounding(args, got, expected)
    else:
        require_equal(got, expected, REFERENCE)


def require_possible_requests(
    args: Args, got: Results, expected: Results, require_possible: Callable[[Args, int, dict[str, Any], str], None]
) -> None:
    """Hand each request whose results differ to `require_possible`."""
    live = live_requests(args)
    for request in range(batch_size(args)):
        mine, theirs = ({name: value[request].tolist() for name, value in each.items()} for each in (got, expected))
        if mine != theirs:
            message = f"request {request} gets {mine}, but {REFERENCE} gives {theirs}"
            if request not in live:
                raise AssertionError(message)
            require_possible(args, request, mine, f"{message}, beyond rounding")
