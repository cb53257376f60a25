"""The vLLM releases that each adapter fits, and the options that users pass through vLLM's configuration."""

import sys
from collections.abc import Mapping
from typing import Any

import torch

from torch_specops.integrations._versions import Releases
from torch_specops.ops.drafting import ngram_propose

METHOD = "specops_ngram"
TABLE_METHOD = "specops_table"
CUSTOM_CLASS_RELEASES = Releases("vllm", (0, 32), (0, 33))
METHOD_RELEASES = Releases("vllm", (0, 34), None)
# The samplers read private arguments and tables, whose meaning a later release may change.
SAMPLER_RELEASES = Releases("vllm", (0, 34), (0, 35))


def checked_options(where: str, given: Any, types: Mapping[str, tuple[type, ...]]) -> dict[str, Any]:
    """A copy of the user's options, refusing unknown names and wrong types. None means that none was given."""
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise TypeError(f"torch-specops: {where} must be a dict, got {given!r}")
    for name, value in given.items():
        if name not in types:
            raise ValueError(f"torch-specops: {where} has no option {name!r}; it takes {', '.join(types)}")
        if type(value) not in types[name]:
            raise TypeError(f"torch-specops: {name} in {where} must be {types[name][0].__name__}, got {value!r}")
    return dict(given)


def check_search(search: Mapping[str, Any]) -> None:
    """Let the op refuse its plain arguments while the engine starts, not at the first request."""
    nothing = torch.empty(0, 0, dtype=torch.int32, device="meta")
    ngram_propose(nothing, nothing.new_empty(0), **search)


def refuse_entropy_verification() -> None:
    """vllm-ascend reads this option inside the function that our samplers take the place of."""
    ascend = sys.modules.get("vllm_ascend.ascend_config")
    if ascend is not None and ascend.get_ascend_config().rejection_sampler_config.enable_entropy_verify:
        raise ValueError(
            "torch-specops: our samplers verify exactly, and would ignore vllm-ascend's enable_entropy_verify. "
            "Switch it off, or go without specops_step, specops_sampler and specops_table."
        )
