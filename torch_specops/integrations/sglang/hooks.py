"""Puts the adapters in SGLang's hook registry. They take effect at `HookRegistry.apply_hooks()`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from torch_specops.integrations._versions import Releases
from torch_specops.integrations.sglang import unsampled
from torch_specops.integrations.sglang.draft_filter import filter_batch
from torch_specops.integrations.sglang.verifier import accept_draft_tree
from torch_specops.warmup import warmup

# A later release may add a per-request field that we would leave unfiltered, or an option that we would ignore.
RELEASES = Releases("sglang", (1, 0), (1, 0))
VERIFIER_OPS = ("apply_top_k_top_p_", "verify_tree")


def register_hook() -> None:
    """Put `filter_batch` in SGLang's hook registry."""
    RELEASES.require("the EagleDraftInput filter", "Leave specops_filter out of SGLANG_PLUGINS.")
    _register("speculative.eagle_info.EagleDraftInput.filter_batch", filter_batch, "REPLACE")
    _register_warmup(["spec_info_filter"])


def register_verifier() -> None:
    """Put exact tree sampling in SGLang's hook registry."""
    RELEASES.require("tree sampling", "Leave specops_verify out of SGLANG_PLUGINS.")
    _register("speculative.eagle_worker_common.accept_draft_tree", accept_draft_tree, "AROUND")
    _register_warmup(VERIFIER_OPS)
    results = "managers.scheduler_components.batch_result_processor.SchedulerBatchResultProcessor"
    _register(f"{results}.resolve_output_ids", unsampled.abort_requests, "AFTER")
    stages = "managers.scheduler_pp_mixin.SchedulerPPMixin"
    _register(f"{stages}._pp_prepare_tensor_dict", unsampled.send_to_stages, "AFTER")
    _register(f"{stages}._pp_prep_batch_result", unsampled.receive_in_stage, "AFTER")


def _register_warmup(ops: Sequence[str]) -> None:
    def warm_up(worker: Any) -> None:
        # SGLang's logits are fp32, whatever the model's dtype.
        warmup(worker.target_worker.model_runner.device, torch.float32, ops=ops)

    _register("speculative.base_spec_worker.BaseSpecWorker.prewarm_sampling", warm_up, "BEFORE")


def _register(target: str, hook: Callable[..., object], kind: str) -> None:
    from sglang.srt.plugins.hook_registry import HookRegistry, HookType

    HookRegistry.register(f"sglang.srt.{target}", hook, HookType[kind])
