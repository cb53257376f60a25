"""`verify_drafts` behind the signature of vLLM 0.34's and 0.35's `rejection_sample`."""

import importlib
from typing import Any

from torch import Tensor

from torch_specops.integrations._reports import Unsampled, left_to, named
from torch_specops.integrations.vllm.settings import SAMPLER_RELEASES, refuse_entropy_verification
from torch_specops.ops.verify_drafts import Verified, verify_drafts

_SPEC_DECODE = "vllm.v1.worker.gpu.spec_decode"
_unsampled = Unsampled()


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
    """Verify drafts on vLLM's own arguments. An option that `verify_drafts` lacks sends the call to vLLM's function.

    Greedy requests get vLLM's tokens. The others get the same distribution from other random numbers. The two
    `expanded_` tensors repeat what `cu_num_logits` says and `skip_masked_vocab_blocks` is a hint for vLLM's kernel,
    so they are not read.

    Returns:
        sampled: [B, num_speculative_steps + 1] int64, of which each request's first `num_sampled` count.
        num_sampled: [B] int32, at least 1.
    """
    arguments = tuple(locals().values())
    refuse_entropy_verification()
    watermark = (contexts, watermarking, watermarking_skip_mask, watermark_key)
    lacking = {
        "synthetic acceptance rates": synthetic_conditional_rates is not None,
        "fp64 noise": use_fp64,
        "watermarking": any(argument is not None for argument in watermark),
        "FLy": fly_window_size > 0,
        "draft logits sharded over ranks": getattr(draft_logits_cache, "row_mapping", None) is not None,
        "state tables in host memory": temperature.device != target_logits.device,
    }
    if reasons := named(lacking):
        left_to("vLLM", "verification", reasons)
        # Looked up now, because a platform such as Ascend replaces it after the plugins have loaded.
        vllms: tuple[Tensor, Tensor] = _module("rejection_sampler_utils").rejection_sample(*arguments)
        return vllms
    layout = draft_sampled, cu_num_logits, idx_mapping
    sampling = temperature, seed, pos.index_select(0, cu_num_logits[:-1])
    new = verify_scaled(
        target_logits, draft_logits_cache, *layout, *sampling, num_speculative_steps, use_block_verification
    )
    _unsampled.report(new.status, new.num_new, 1)
    return new.new_tokens.clamp(min=0).long(), new.num_new.clamp(min=1)


def verify_scaled(
    logits: Tensor,
    cache: Any,
    drafts: Tensor,
    cu_rows: Tensor,
    slots: Tensor,
    temperature: Tensor,
    seeds: Tensor,
    seq_lens: Tensor,
    k: int,
    block: bool,
) -> Verified:
    """`verify_drafts` on logits that vLLM has edited and scaled, and on its `DraftLogitsCache` if it has one."""
    draft_logits = None if cache is None else cache.values
    if draft_logits is not None:
        # Either model may have padded its vocabulary.
        vocab_size = min(logits.shape[-1], draft_logits.shape[-1])
        logits, draft_logits = logits[..., :vocab_size], draft_logits[..., :vocab_size]
    return verify_drafts(
        logits,
        cu_rows,
        drafts,
        temperature,
        seeds,
        seq_lens,
        draft_logits=draft_logits,
        param_slots=slots,
        flat_drafts=True,
        k=k,
        scaled_logits=True,
        # Without a distribution the two methods accept the same drafts.
        block=block and draft_logits is not None,
    )


def install_rejection_sampler() -> None:
    """Make vLLM's `RejectionSampler` call `rejection_sample` in this process. vLLM has no hook for that."""
    SAMPLER_RELEASES.require("the rejection sampler", "Leave specops_sampler out of VLLM_PLUGINS.")
    _module("rejection_sampler").rejection_sample = rejection_sample


def _module(name: str) -> Any:
    return importlib.import_module(f"{_SPEC_DECODE}.{name}")
