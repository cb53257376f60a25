"""Entry points in `vllm.general_plugins`. Every vLLM process runs them, so they change nothing unasked."""

import os
from typing import Any

from torch_specops.integrations._reports import logger
from torch_specops.integrations.vllm import unsampled
from torch_specops.integrations.vllm.hooks import vllm_module
from torch_specops.integrations.vllm.sampler import install_rejection_sampler
from torch_specops.integrations.vllm.settings import METHOD, METHOD_RELEASES, SAMPLER_RELEASES, TABLE_METHOD


def register_method() -> None:
    """Make our speculative methods known. vLLM imports their classes only if a user names one."""
    if not METHOD_RELEASES.include_installed():
        return
    try:
        from vllm.v1.worker.gpu.spec_decode.speculator_config import register_speculative_method

        for method, config in ((METHOD, "SpecopsNgramConfig"), (TABLE_METHOD, "SpecopsTableConfig")):
            register_speculative_method(method, f"torch_specops.integrations.vllm.speculator_config.{config}")
    except Exception as error:
        # The hook is experimental, and an error here would stop engines that never asked for us.
        logger.warning(
            "torch-specops: the methods %s and %s are unavailable, because vllm %s did not register them: %r",
            METHOD,
            TABLE_METHOD,
            METHOD_RELEASES.installed(),
            error,
        )


def replace_sampler() -> None:
    """Install our rejection sampler, but only if VLLM_PLUGINS names this entry point."""
    if _named("specops_sampler"):
        install_rejection_sampler()


def use_step() -> None:
    """Install the step, but only if VLLM_PLUGINS names this entry point."""
    if _named("specops_step"):
        install_step()


def install_step() -> None:
    """Make `decode_step_` the sampler of every model that is loaded from now on and brings none of its own.

    Call it in every process, as a plugin does: the scheduler's ends the requests that cannot be sampled.
    """
    SAMPLER_RELEASES.require("the step", "Leave specops_step out of VLLM_PLUGINS.")
    vllm_module("worker.gpu.model_states.interface").ModelState.custom_sampler = _custom_sampler
    unsampled.install_in_scheduler()


def _custom_sampler(model_state: Any, sampler: Any) -> Any:
    # Only a worker gets here, and by then its platform has put its own kernels into the modules that this imports.
    from torch_specops.integrations.vllm.step import custom_sampler

    return custom_sampler(model_state, sampler)


def _named(entry_point: str) -> bool:
    return entry_point in os.environ.get("VLLM_PLUGINS", "").split(",")
