"""`verify_drafts` behind the signature of vLLM 0.34's and 0.35's `rejection_sample`."""

import functools
import importlib
from typing import Any

import torch
from torch import Tensor

from torch_specops.integrations.vllm.settings import SAMPLER_RELEASES
from torch_specops.ops.verify_drafts import verify_drafts


def rejection_sample(
    target_logits: Tensor,
    draft_logits_cache: Any,
    draft_sampled: Tensor,
    cu_num_logits: Tensor,
    pos: Tensor,
    idx_mapping: Tensor,
    expanded_idx_mapping: Tensor,
    expanded_local_pos: Tensor,
    temperature: Tensor,
    seed: Tensor,
    num_speculative_steps: int,
    synthetic_conditional_rates: Tensor | None = None,
    use_fp64: bool = False,
    use_block_verification: bool = False,
    contexts: Tensor | None = None,
    watermarking: Tensor | None = None,
    watermarking_skip_mask: Tensor | None = None,
    watermark_key: int | None = None,
    fly_window_size: int = 0,
    fly_entropy_threshold: float = 0.3,
    fly_entropy_top_k: int = 3,
    skip_masked_vocab_blocks: bool = False,
) -> tuple[Tensor, Tensor]:
    """Verify drafts on vLLM's own arguments, with one op and three small tensor ops around it.

    Greedy requests get vLLM's tokens. The others get the same distribution from other random numbers. The two
    `expanded_` tensors repeat what `cu_num_logits` says and `skip_masked_vocab_blocks` is a hint for vLLM's kernel,
    so they are not read.

    Returns:
        sampled: [B, num_speculative_steps + 1] int64, of which each request's first `num_sampled` count.
        num_sampled: [B] int32, at least 1.

    Raises:
        NotImplementedError: for an option that would change the result and that `verify_drafts` lacks.
    """
    watermark = (contexts, watermarking, watermarking_skip_mask, watermark_key)
    asked_for = {
        "synthetic acceptance rates": synthetic_conditional_rates is not None,
        "fp64 noise": use_fp64,
        "block verification": use_block_verification,
        "watermarking": any(argument is not None for argument in watermark),
        "FLy": fly_window_size > 0,
        "draft logits sharded over ranks": getattr(draft_logits_cache, "row_mapping", None) is not None,
    }
    if unsupported := [option for option, asked in asked_for.items() if asked]:
        raise NotImplementedError(
            f"torch-specops: rejection_sample does not implement {', '.join(unsupported)}; use vLLM's own sampler"
        )
    draft_logits = None if draft_logits_cache is None else draft_logits_cache.values
    if draft_logits is not None:
        # Either model may have padded its vocabulary.
        vocab_size = min(target_logits.shape[-1], draft_logits.shape[-1])
        target_logits, draft_logits = target_logits[..., :vocab_size], draft_logits[..., :vocab_size]
    new_tokens, num_new, _ = verify_drafts(
        target_logits,
        cu_num_logits,
        draft_sampled,
        temperature,
        seed,
        pos.index_select(0, cu_num_logits[:-1]),
        draft_logits=draft_logits,
        param_slots=idx_mapping,
        flat_drafts=True,
        k=num_speculative_steps,
        scaled_logits=True,
    )
    # vLLM has no status, and its scheduler counts on a token from every request. So a first row that cannot be
    # sampled gives token 0, which is what vLLM's kernels make of a row of -inf.
    return torch.maximum(new_tokens, _int64_zero(new_tokens.device)), num_new.clamp(min=1)


def install_rejection_sampler() -> None:
    """Make vLLM's `RejectionSampler` call `rejection_sample` in this process. vLLM has no hook for that."""
    SAMPLER_RELEASES.require("the rejection sampler", "Leave specops_sampler out of VLLM_PLUGINS.")
    caller: Any = importlib.import_module("vllm.v1.worker.gpu.spec_decode.rejection_sampler")
    caller.rejection_sample = rejection_sample


@functools.cache
def _int64_zero(device: torch.device) -> Tensor:
    """With one dimension it takes part in type promotion, so one kernel both clamps and widens."""
    return torch.zeros(1, dtype=torch.int64, device=device)
