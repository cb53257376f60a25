"""Describes the `specops_ngram` method to vLLM 0.34 and newer, which import this module when a user names it."""

from typing import Any

from vllm.v1.worker.gpu.spec_decode.ngram.config import NgramSpeculatorConfig

from torch_specops.integrations.vllm.settings import check_search, checked_options


def search_of(speculative_config: Any) -> dict[str, Any]:
    """`ngram_propose`'s plain arguments. By default they give the drafts of vLLM's own n-gram speculator."""
    types: dict[str, tuple[type, ...]] = {"latest": (bool,), "periodic": (bool,)}
    return {
        "min_n": speculative_config.prompt_lookup_min,
        "max_n": speculative_config.prompt_lookup_max,
        "k": speculative_config.num_speculative_tokens,
        "latest": True,
        **checked_options("speculator_options", speculative_config.speculator_options, types),
    }


class SpecopsNgramConfig(NgramSpeculatorConfig):  # type: ignore[misc]
    speculator_class = "torch_specops.integrations.vllm.speculator.NgramSpeculator"
    supported_options = frozenset({"speculator_options"})

    @classmethod
    def apply_options(cls, spec: Any) -> None:
        super().apply_options(spec)
        # vLLM reports a missing num_speculative_tokens itself, after this call.
        if spec.num_speculative_tokens is not None:
            check_search(search_of(spec))
