"""Entry points in `sglang.srt.plugins`. Every SGLang process runs them, so they change nothing unasked."""

import contextlib
import os
from collections.abc import Callable

from torch_specops.integrations.sglang.hooks import RELEASES, register_hook, register_verifier

ALGORITHM = "SPECOPS_TREE"


def plugin() -> None:
    """The entry point `specops_filter`."""
    _if_named("specops_filter", register_hook)


def use_verifier() -> None:
    """The entry point `specops_verify`."""
    _if_named("specops_verify", register_verifier)


def register_algorithm() -> None:
    """The entry point `specops`: makes the algorithm's name known. On another release, choosing it is an error."""
    if RELEASES.include_installed():
        from torch_specops.integrations.sglang.algorithm import register

        register(ALGORITHM)
        return
    # A release without this hook refuses the name itself, and must not trouble those who never chose it.
    with contextlib.suppress(Exception):
        from sglang.srt.speculative.spec_info import SpeculativeAlgorithm

        SpeculativeAlgorithm.register(ALGORITHM, validate_server_args=_refuse_release)(_refuse_release)


def _refuse_release(server_args: object) -> None:
    RELEASES.require(ALGORITHM, "Choose another --speculative-algorithm.")


def _if_named(entry_point: str, register: Callable[[], None]) -> None:
    if entry_point in map(str.strip, os.environ.get("SGLANG_PLUGINS", "").split(",")):
        try:
            register()
        except RuntimeError as error:
            # SGLang logs a plugin's `Exception` and would serve without what the user asked for.
            raise SystemExit(str(error)) from error
