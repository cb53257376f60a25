"""Adapters for vLLM; docs/engines.md says how to switch each on. Importing this package does not import vLLM."""

from torch_specops.integrations.vllm.plugin import install_step
from torch_specops.integrations.vllm.proposer import NgramProposer
from torch_specops.integrations.vllm.sampler import install_rejection_sampler, rejection_sample

__all__ = ["NgramProposer", "install_rejection_sampler", "install_step", "rejection_sample"]
