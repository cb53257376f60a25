"""vLLM's `Sampler` on the inputs of a `decode_step_` workload."""

from collections.abc import Callable
from typing import Any

import xgrammar
from torch import Tensor
from vllm.v1.sample.logits_processor import LogitsProcessors
from vllm.v1.sample.metadata import SamplingMetadata
from vllm.v1.sample.ops import topk_topp_sampler
from vllm.v1.sample.sampler import Sampler


def sample_every_row(args: dict[str, Any]) -> Callable[[], object]:
    """Each row is a request whose output ends with the drafts before it. fp32 logits are left as they were sampled."""
    # vLLM's PyTorch paths: Triton would be interpreted, and PyPI's wheel lacks the CPU build's kernel for the draw.
    topk_topp_sampler.HAS_TRITON = False
    sampler = Sampler()
    sampler.topk_topp_sampler.forward = sampler.topk_topp_sampler.forward_native

    rows_each, prompt, length = args["drafts"].shape[1] + 1, int(args["prompt_lengths"][0]), int(args["lengths"][0])
    requests = zip(args["tokens"][:, prompt:length].tolist(), args["drafts"].tolist(), strict=True)

    def by_row(name: str) -> Tensor | None:
        return args[name].repeat_interleave(rows_each, 0) if name in args else None

    metadata = SamplingMetadata(
        temperature=by_row("temperature"),
        all_greedy=False,
        all_random=True,
        top_p=by_row("top_p"),
        top_k=by_row("top_k"),
        generators={},
        max_num_logprobs=args.get("top_n"),
        no_penalties="repetition" not in args,
        prompt_token_ids=by_row("tokens")[:, :prompt].long(),
        frequency_penalties=by_row("frequency"),
        presence_penalties=by_row("presence"),
        repetition_penalties=by_row("repetition"),
        output_token_ids=[output + drafts[:row] for output, drafts in requests for row in range(rows_each)],
        allowed_token_ids_mask=None,
        bad_words_token_ids={},
        logitsprocs=LogitsProcessors(),
    )

    def run() -> object:
        if "bitmask" in args:
            xgrammar.apply_token_bitmask_inplace(args["logits"], args["bitmask"])
        return sampler(args["logits"], metadata)

    return run
