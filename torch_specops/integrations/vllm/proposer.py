"""The n-gram proposer for vLLM 0.32 and 0.33, which load it through `"method": "custom_class"`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from torch_specops.integrations.vllm.settings import CUSTOM_CLASS_RELEASES, METHOD, check_search, checked_options
from torch_specops.ops.drafting import ngram_propose

_DEFAULT_N = 5
_OPTION_TYPES: dict[str, tuple[type, ...]] = {
    "prompt_lookup_min": (int,),
    "prompt_lookup_max": (int,),
    "latest": (bool,),
    "periodic": (bool,),
    "drafts_per_match": (float, int),
}


class NgramProposer:
    """Drafts with `ngram_propose`, reading vLLM's host buffers in place.

    vLLM erases `prompt_lookup_min` and `prompt_lookup_max` for a custom class, so they go in
    `additional_config["specops"]`, beside the op's `latest`, `periodic` and `drafts_per_match`. As in vLLM's own
    proposer, both default to 5 and giving one sets the other.
    """

    def __init__(self, vllm_config: Any) -> None:
        CUSTOM_CLASS_RELEASES.require("NgramProposer", f'From 0.34 on, use "method": "{METHOD}".')
        additional = vllm_config.additional_config
        given = additional.get("specops") if isinstance(additional, dict) else None
        options = checked_options('additional_config["specops"]', given, _OPTION_TYPES)
        min_n = options.pop("prompt_lookup_min", options.get("prompt_lookup_max", _DEFAULT_N))
        max_n = options.pop("prompt_lookup_max", min_n)
        self.k: int = vllm_config.speculative_config.num_speculative_tokens
        self.search = {"min_n": min_n, "max_n": max_n, "k": self.k, **options}
        # Kept whole, because vLLM may lower max_model_len to fit its cache after it has built the proposer.
        self.model_config = vllm_config.model_config
        check_search(self.search)

    def propose(
        self,
        sampled_token_ids: Sequence[Sequence[int]],
        num_tokens_no_spec: NDArray[np.int32],
        token_ids_cpu: NDArray[np.int32],
        slot_mappings: object = None,
    ) -> list[list[int]]:
        """Each request's drafts. One that sampled nothing is still in its prefill, and gets none."""
        batch = len(sampled_token_ids)
        max_drafts = np.array([self.k if sampled else 0 for sampled in sampled_token_ids], dtype=np.int32)
        drafts, counts = ngram_propose(
            torch.from_numpy(token_ids_cpu[:batch]),
            torch.from_numpy(num_tokens_no_spec[:batch]),
            max_drafts=torch.from_numpy(max_drafts),
            max_len=self.model_config.max_model_len,
            **self.search,
        )
        return [row[:count] for row, count in zip(drafts.tolist(), counts.tolist(), strict=True)]

    def load_model(self, *args: object, **kwargs: object) -> None:
        """vLLM asks every proposer to load its model; this one has none."""
