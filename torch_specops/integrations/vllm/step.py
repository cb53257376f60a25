"""`decode_step_` as the sampler of vLLM 0.34 and 0.35, on vLLM's own state tables. Importing this imports vLLM."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from vllm.v1.outputs import LogprobsTensors
from vllm.v1.worker.gpu import input_batch as batches
from vllm.v1.worker.gpu.metrics import logits as metrics
from vllm.v1.worker.gpu.sample.output import SamplerOutput
from vllm.v1.worker.gpu.spec_decode import rejection_sampler

from torch_specops.integrations._reports import fatal_status, left_to
from torch_specops.integrations.vllm import step_arguments, unsampled
from torch_specops.integrations.vllm.sampler import verify_scaled, warm_up
from torch_specops.integrations.vllm.settings import refuse_entropy_verification
from torch_specops.limits import MAX_TOP_N
from torch_specops.ops.decode_step import Decoded
from torch_specops.step import decode_step_

NO_SPECULATION = SimpleNamespace(
    num_speculative_tokens=0,
    enable_adaptive_verification=False,
    rejection_sample_method="standard",
    draft_sample_method="greedy",
    fly_entropy_threshold=None,
    fly_entropy_top_k=None,
)


def custom_sampler(model_state: Any, sampler: Any) -> "tuple[PlainSampler, StepSampler | None] | None":
    """vLLM's hook for a model's samplers: one for steps without drafts, and one for those with. None keeps vLLM's."""
    refuse_entropy_verification()
    config, device = model_state.vllm_config, sampler.req_states.device
    speculation = config.speculative_config or NO_SPECULATION
    method = speculation.rejection_sample_method
    unsupported = {
        "watermarking": config.watermark_config is not None,
        "batch-sharded sampling": config.parallel_config.enable_batch_sharded_sampling,
        f'rejection_sample_method="{method}"': method not in ("standard", "block"),
        "fp64 noise": sampler.use_fp64_gumbel,
        "trace replay": sampler.trace_replay_state is not None,
    }
    if left_to("vLLM", "sampling", unsupported):
        return None
    warm_up(device, config.model_config.head_dtype, speculation, step=True)
    # Under pipeline parallelism the other stages expect one column of tokens from a step without drafts.
    plain = PlainSampler(StepSampler(sampler, NO_SPECULATION, device))
    return plain, None if speculation is NO_SPECULATION else StepSampler(sampler, speculation, device)


class StepSampler(rejection_sampler.RejectionSampler):  # type: ignore[misc]
    """Runs a step as one op. If a request needs more, vLLM edits and scores the logits, and only the sampling is ours.

    Both ways use the same noise, so a seed gives the same text whichever requests share its batch.
    """

    def __init__(self, sampler: Any, speculation: Any, device: torch.device) -> None:
        super().__init__(sampler, speculation, device)
        unsampled.install_in_worker()
        self.no_min_tokens = torch.zeros(sampler.req_states.max_num_reqs, dtype=torch.int32, device=device)

    def __call__(self, logits: Tensor, input_batch: Any, draft_logits: Any = None) -> Any:
        sampler, states = self.sampler, self.sampler.req_states
        if input_batch.req_ids[0] not in states.req_id_to_index:
            # A dummy batch, by which vLLM measures its peak memory. Its own sampler has the higher peak.
            return sampler(logits, input_batch)
        drafts, _ = rejection_sampler.gather_draft_sampled(
            input_batch.input_ids,
            input_batch.positions,
            input_batch.logits_indices,
            input_batch.expanded_idx_mapping,
            input_batch.expanded_local_pos,
            states.prefill_len.gpu,
        )
        observer: Callable[[Tensor, Any, Tensor], None] | None = getattr(states, "specops_observer", None)
        if observer is not None:
            observer(logits, input_batch, drafts)
        top_n, num_listed = sampler.get_logprobs_dims(input_batch.idx_mapping_np) or (None, 0)
        budgets, mode = sampler.thinking_budget_state, None if top_n is None else sampler.logprobs_mode
        unsupported = {
            "a custom logits processor": len(sampler.logits_processors) > 3,
            "thinking_token_budget": budgets.enabled and budgets.use_thinking_budget[input_batch.idx_mapping_np].any(),
            f'logprobs_mode="{mode}"': mode not in (None, "raw_logprobs", "processed_logprobs"),
            "logprob_token_ids": num_listed > 0,
            f"more than {MAX_TOP_N} logprobs": (top_n or 0) > MAX_TOP_N,
            "return_sampling_mask": sampler.return_sampling_mask,
            "a draft vocabulary narrower than the target's": (
                draft_logits is not None and draft_logits.values.shape[-1] < logits.shape[-1]
            ),
        }
        if left_to("vLLM", "logits processors and logprobs", unsupported):
            return super().__call__(logits, input_batch, draft_logits)
        step = decode_step_(
            logits,
            input_batch.cu_num_logits,
            drafts,
            step_arguments.history(states, input_batch),
            step_arguments.sampling(sampler, input_batch),
            step_arguments.stops(sampler, input_batch, self.no_min_tokens),
            step_arguments.controls(sampler, input_batch),
            top_n=top_n,
            processed_logprobs=mode == "processed_logprobs",
            draft_logits=None if draft_logits is None else draft_logits.values[..., : logits.shape[-1]],
            param_slots=input_batch.idx_mapping,
            flat_drafts=True,
            k=self.num_speculative_steps,
            block=self.use_block_verification and draft_logits is not None,
        )
        output = self._output(step, logits, input_batch)
        unsampled.attach(output, fatal_status(step.status, step.num_kept))
        return output

    def _output(self, step: Decoded, logits: Tensor, input_batch: Any) -> Any:
        tokens = step.new_tokens.clamp(min=0).long()
        num_sampled, num_rejected = batches.get_num_sampled_and_rejected(
            step.num_kept.clamp(min=1),
            input_batch.seq_lens,
            input_batch.cu_num_logits,
            input_batch.idx_mapping,
            self.sampler.req_states.prefill_len.gpu,
        )
        return SamplerOutput(
            sampled_token_ids=tokens,
            logprobs_tensors=_logprobs(step, tokens) if step.ranks.shape[1] else None,
            num_nans=metrics.get_num_nans(logits) if self.sampler.compute_nans else None,
            num_sampled=num_sampled,
            num_rejected=num_rejected,
        )

    def _verify(
        self,
        logits: Tensor,
        draft_logits: Any,
        drafts: Tensor,
        pos: Tensor,
        cu_rows: Tensor,
        slots: Tensor,
        slots_np: Any,
        row_slots: Tensor,
        row_depths: Tensor,
        lengths_np: Any,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """vLLM's `__call__` calls this for each chunk of the batch."""
        edited = self.sampler.apply_sampling_params(
            logits, row_slots, slots, slots_np, pos, drafts, row_depths, lengths_np
        )
        settings, lengths = self.sampler.sampling_states, self.sampler.req_states.total_len.gpu[slots]
        sampling = settings.temperature.gpu, settings.seeds.gpu, lengths
        method = self.num_speculative_steps, self.use_block_verification
        return edited, *verify_scaled(edited, draft_logits, drafts, cu_rows, slots, *sampling, *method)


class PlainSampler:
    """vLLM's sampler, which goes on keeping the requests' settings, with the step in place of its call."""

    def __init__(self, step: StepSampler) -> None:
        self.step = step

    def __getattr__(self, name: str) -> Any:
        return getattr(self.step.sampler, name)

    def __call__(self, logits: Tensor, input_batch: Any) -> Any:
        return self.step(logits, input_batch)


def _logprobs(step: Decoded, tokens: Tensor) -> Any:
    """K+1 rows for each request, of which vLLM reads the first `num_sampled`. Column 0 is the sampled token's."""
    own = step.token_logprobs.masked_fill(step.new_tokens < 0, -torch.inf)
    return LogprobsTensors(
        logprob_token_ids=torch.cat([tokens[..., None], _filled_up(step.top_ids.long())], -1).flatten(0, 1),
        logprobs=torch.cat([own[..., None], step.top_logprobs], -1).flatten(0, 1),
        selected_token_ranks=step.ranks.flatten().long(),
        cu_num_generated_tokens=list(range(0, tokens.numel() + 1, tokens.shape[1])),
    )


def _filled_up(top_ids: Tensor) -> Tensor:
    """Where the bans left fewer than n tokens, vLLM lists banned ones, and needs their ids to be real and distinct."""
    n = top_ids.shape[-1]
    # The padding is at the end, and at least as many ids below n are unlisted. A list this short has every live token.
    listed = top_ids.new_zeros(*top_ids.shape[:-1], n + 1).scatter_(-1, top_ids.where(top_ids >= 0, n).clamp(max=n), 1)
    return top_ids.where(top_ids >= 0, listed[..., :n].argsort(dim=-1, descending=True))
