"""Entry points in `sglang.srt.plugins`. Every SGLang process runs them, so they change nothing unasked."""

import contextlib
import os
from collections.abc import Callable

from torch_specops.integrations._versions import Releases
from torch_specops.integrations.sglang.draft_filter import filter_batch
from torch_specops.integrations.sglang.verifier import accept_draft_tree

ALGORITHM = "SPECOPS_TREE"
# A later release may add a per-request field that we would leave unfiltered, or an option that we would ignore.
RELEASES = Releases("sglang", (1, 0), (1, 0))


def register_hook() -> None:
    """Put `filter_batch` in SGLang's hook registry. It takes effect at `HookRegistry.apply_hooks()`."""
    RELEASES.require("the EagleDraftInput filter", "Leave specops_filter out of SGLANG_PLUGINS.")
    _register("eagle_info.EagleDraftInput.filter_batch", filter_batch, "REPLACE")


def register_verifier() -> None:
    """Put exact tree sampling in SGLang's hook registry. It takes effect at `HookRegistry.apply_hooks()`."""
    RELEASES.require("tree sampling", "Leave specops_verify out of SGLANG_PLUGINS.")
    _register("eagle_worker_common.accept_draft_tree", accept_draft_tree, "AROUND")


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


def _register(target: str, hook: Callable[..., object], kind: str) -> None:
    from sglang.srt.plugins.hook_registry import HookRegistry, HookType

    HookRegistry.register(f"sglang.srt.speculative.{target}", hook, HookType[kind])
