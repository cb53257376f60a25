"""Describes our methods to vLLM 0.34 and newer, which import this module when a user names one."""

from collections.abc import Callable
from typing import Any

from vllm.v1.worker.gpu.spec_decode.ngram.config import NgramSpeculatorConfig

from torch_specops.integrations._table import CacheScope
from torch_specops.integrations.vllm import unsampled
from torch_specops.integrations.vllm.hooks import vllm_module, wrap
from torch_specops.integrations.vllm.settings import SAMPLER_RELEASES, TABLE_METHOD, check_search, checked_options
from torch_specops.limits import MAX_NODES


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


class SpecopsTableConfig(NgramSpeculatorConfig):  # type: ignore[misc]
    """As an n-gram method it gets its histories on the device, in vllm-ascend too."""

    speculator_class = "torch_specops.integrations.vllm.speculator.TableSpeculator"

    def __init__(self, spec_config: Any) -> None:
        """vLLM builds this in the scheduler's process too, which never sees the speculator."""
        super().__init__(spec_config)
        unsampled.install_in_scheduler()
        wrap(vllm_module("core.sched.output").NewRequestData, "from_request", _with_cache_scope)

    @classmethod
    def configure(cls, spec: Any) -> None:
        SAMPLER_RELEASES.require(TABLE_METHOD, "Choose another method.")
        if spec.prompt_lookup_min or spec.prompt_lookup_max:
            raise ValueError(f"torch-specops: {TABLE_METHOD} takes no prompt_lookup_min or prompt_lookup_max")
        if (spec.num_speculative_tokens or 0) > MAX_NODES:
            raise ValueError(f"torch-specops: {TABLE_METHOD} drafts at most {MAX_NODES} tokens")
        # Not the n-gram method's, which would fill in those two.
        super(NgramSpeculatorConfig, cls).configure(spec)


def _with_cache_scope(vllms: Callable[..., Any], request: Any, *args: Any, **kwargs: Any) -> Any:
    """Tells the workers the extra keys of the request's block hashes, since vLLM does not send them `cache_salt`."""
    data, lora = vllms(request, *args, **kwargs), request.lora_request
    keys = (request.cache_salt or None, *((lora.lora_name, lora.lora_path) if lora else ()))
    # The table's contexts are token ids, which say nothing of an image or an embedding.
    only_tokens = not request.mm_features and request.prompt_embeds is None
    skips_cache = request.sampling_params is None or request.sampling_params.skip_reading_prefix_cache
    data.specops_cache_scope = CacheScope(keys, only_tokens and not skips_cache)
    return data
