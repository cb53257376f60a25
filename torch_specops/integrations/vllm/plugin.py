"""Entry points in `vllm.general_plugins`. Every vLLM process runs them, so they change nothing unasked."""

import logging
import os

from torch_specops.integrations.vllm.sampler import install_rejection_sampler
from torch_specops.integrations.vllm.settings import METHOD, METHOD_RELEASES

_logger = logging.getLogger(__name__)


def register_method() -> None:
    """Make `"method": "specops_ngram"` known. vLLM imports its classes only if a user names it."""
    if not METHOD_RELEASES.include_installed():
        return
    try:
        from vllm.v1.worker.gpu.spec_decode.speculator_config import register_speculative_method

        register_speculative_method(METHOD, "torch_specops.integrations.vllm.speculator_config.SpecopsNgramConfig")
    except Exception as error:
        # The hook is experimental, and an error here would stop engines that never asked for us.
        _logger.warning(
            "torch-specops: the speculative method %s is unavailable, because vllm %s did not register it: %r",
            METHOD,
            METHOD_RELEASES.installed(),
            error,
        )


def replace_sampler() -> None:
    """Install our rejection sampler, but only if VLLM_PLUGINS names this entry point."""
    if "specops_sampler" in os.environ.get("VLLM_PLUGINS", "").split(","):
        install_rejection_sampler()
