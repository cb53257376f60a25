"""`verify_drafts` behind the signature of vLLM 0.34's and 0.35's `rejection_sample`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torch_specops.integrations._reports import fatal_status, left_to
from torch_specops.integrations.vllm import unsampled
from torch_specops.integrations.vllm.hooks import vllm_module, wrap
from torch_specops.integrations.vllm.settings import SAMPLER_RELEASES, refuse_entropy_verification
from torch_specops.ops.verification import verify_drafts
from torch_specops.warmup import warmup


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
        num_sampled: [B] int32, at least 1. A request that cannot be sampled has token 0 here, which
            `install_rejection_sampler` has the scheduler drop as it ends the request.
    """
    arguments = tuple(locals().values())
    refuse_entropy_verification()
    watermark = (contexts, watermarking, watermarking_skip_mask, watermark_key)
    unsupported = {
        "synthetic acceptance rates": synthetic_conditional_rates is not None,
        "fp64 noise": use_fp64,
        "watermarking": any(argument is not None for argument in watermark),
        "FLy": fly_window_size > 0,
        "draft logits sharded over ranks": getattr(draft_logits_cache, "row_mapping", None) is not None,
    }
    if left_to("vLLM", "verification", unsupported):
        # Looked up now, because a platform such as Ascend replaces it after the plugins have loaded.
        utils = vllm_module("worker.gpu.spec_decode.rejection_sampler_utils")
        vllms: tuple[Tensor, Tensor] = utils.rejection_sample(*arguments)
        return vllms
    layout = draft_sampled, cu_num_logits, idx_mapping
    sampling = temperature, seed, pos.index_select(0, cu_num_logits[:-1])
    return verify_scaled(
        target_logits, draft_logits_cache, *layout, *sampling, num_speculative_steps, use_block_verification
    )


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
) -> tuple[Tensor, Tensor]:
    """`verify_drafts` on logits that vLLM has edited and scaled, and on its `DraftLogitsCache` if it has one."""
    draft_logits = None if cache is None else cache.values
    if draft_logits is not None:
        # Either model may have padded its vocabulary.
        vocab_size = min(logits.shape[-1], draft_logits.shape[-1])
        logits, draft_logits = logits[..., :vocab_size], draft_logits[..., :vocab_size]
    new = verify_drafts(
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
    unsampled.note_chunk(fatal_status(new.status, new.num_new))
    return new.new_tokens.clamp(min=0).long(), new.num_new.clamp(min=1)


def warm_up(device: torch.device, head_dtype: torch.dtype, speculation: Any, *, step: bool) -> None:
    """Compiles the samplers' kernels. vLLM edits an fp32 copy of the logits, and some drafters keep theirs in fp32."""
    dtypes = list(dict.fromkeys([head_dtype, torch.float32]))
    for draft_dtype in dtypes if speculation.draft_sample_method == "probabilistic" else [None]:
        for dtype in dtypes:
            ops = ["verify_drafts", "decode_step_"] if step and dtype == head_dtype else ["verify_drafts"]
            warmup(device, dtype, draft_dtype=draft_dtype, ops=ops)


def install_rejection_sampler() -> None:
    """Make vLLM's `RejectionSampler` call `rejection_sample`. Call it in every process, as a plugin does."""
    SAMPLER_RELEASES.require("the rejection sampler", "Leave specops_sampler out of VLLM_PLUGINS.")
    caller = vllm_module("worker.gpu.spec_decode.rejection_sampler")
    caller.rejection_sample = rejection_sample
    wrap(caller.RejectionSampler, "__init__", _start_worker)
    unsampled.install_in_scheduler()


def _start_worker(
    vllms: Callable[..., None], self: Any, sampler: Any, spec_config: Any, device: torch.device, **others: Any
) -> None:
    vllms(self, sampler, spec_config, device, **others)
    unsampled.install_in_worker()
    # The step builds one without speculation too.
    if spec_config.num_speculative_tokens:
        warm_up(device, spec_config.target_model_config.head_dtype, spec_config, step=False)
