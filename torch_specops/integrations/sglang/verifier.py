"""Exact tree sampling around SGLang's `accept_draft_tree`, which its EAGLE and n-gram workers call."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torch_specops.integrations._reports import fatal_status, left_to
from torch_specops.integrations.sglang import unsampled
from torch_specops.integrations.sglang.trees import accepted, sample_trees


def accept_draft_tree(sglangs: Callable[..., Any], batch: Any, logits: Tensor, settings: Any, **others: Any) -> Any:
    """`settings` is the batch's `SamplingBatchInfo`. A batch of greedy requests is left to SGLang."""
    from sglang.srt.speculative.eagle_worker_common import TreeAccept

    if batch.forward_mode.is_idle() or settings.facts.all_greedy or _left_to_sglang():
        return sglangs(batch, logits, settings, **others)
    output, trees = others["logits_output"], others["verify_input"]
    if logits is output.next_token_logits:
        logits = output.gather_vocab_shard()
    new = sample_trees(logits, trees, settings, seeds_of(batch).to(logits.device, non_blocking=True), batch.seq_lens)
    results = accepted(new, trees.max_tree_depth)
    status = fatal_status(new.status, new.num_new)
    _follow_first_rank((*results, status))
    unsampled.attach(output, status)
    return TreeAccept(**results._asdict())


def seeds_of(batch: Any) -> Tensor:
    """As in SGLang, a user's seed counts only in its deterministic mode. Otherwise the scheduler has drawn one."""
    given: Tensor | None = batch.sampling_info.sampling_seeds
    return torch.tensor([request.filler_seed or 0 for request in batch.reqs]) if given is None else given


def _left_to_sglang() -> bool:
    from sglang.srt.runtime_context import get_spec
    from sglang.srt.speculative import eagle_utils, spec_utils

    spec = get_spec()
    # Where SGLang verifies greedily it ignores the first two options itself, and exact sampling is the nearest to them.
    samples = not eagle_utils._verify_uses_greedy(
        is_all_greedy=False,
        is_cpu=eagle_utils._is_cpu,
        is_hip=eagle_utils._is_hip,
        is_xpu=eagle_utils._is_xpu,
        use_rejection_sampling=spec.speculative_use_rejection_sampling,
    )
    thresholds = spec.speculative_accept_threshold_single, spec.speculative_accept_threshold_acc
    unsupported = {
        "--speculative-use-rejection-sampling": samples and spec.speculative_use_rejection_sampling,
        "an acceptance threshold below 1": samples and min(thresholds) < 1,
        "SGLANG_SIMULATE_ACC_LEN": spec_utils.SIMULATE_ACC_LEN > 0,
    }
    return left_to("SGLang", "verification", unsupported)


def _follow_first_rank(results: tuple[Tensor, ...]) -> None:
    """The ranks' logits may differ by rounding, and their tokens must not."""
    from sglang.srt.layers.dp_attention import is_dp_attention_enabled
    from sglang.srt.runtime_context import get_parallel

    group = get_parallel().attn_tp_group if is_dp_attention_enabled() else get_parallel().tp_group
    if group.world_size > 1:
        for result in results:
            group.broadcast(result, src=0)
