"""vLLM's own objects, built without an engine or a model."""

from collections.abc import Sequence
from types import SimpleNamespace

import torch
from vllm.sampling_params import SamplingParams, StructuredOutputsParams
from vllm.v1.sample.logits_processor.builtin import MinTokensLogitsProcessor
from vllm.v1.sample.logits_processor.interface import BatchUpdate
from vllm.v1.spec_decode.ngram_proposer import NgramProposer


def numba_proposer(min_n: int, max_n: int, k: int, max_len: int, max_requests: int) -> NgramProposer:
    """Call `.propose(k, sampled lists, int32 lengths, int32 tokens)` with NumPy arrays. The first call compiles."""
    return NgramProposer(
        SimpleNamespace(
            speculative_config=SimpleNamespace(
                prompt_lookup_min=min_n, prompt_lookup_max=max_n, num_speculative_tokens=k
            ),
            model_config=SimpleNamespace(max_model_len=max_len),
            scheduler_config=SimpleNamespace(max_num_seqs=max_requests),
            parallel_config=SimpleNamespace(tensor_parallel_size=1),
        )
    )


def min_tokens_processor(
    num_generated: Sequence[int], min_tokens: Sequence[int], stop_ids: Sequence[Sequence[int]], *, grammar: bool
) -> MinTokensLogitsProcessor:
    """A step calls `.apply_with_spec_decode(draft rows, each request's draft count)` and `.apply(bonus rows)`.

    With `grammar`, vLLM also scans each masked row, to restore the stop ids if nothing else is left.
    """
    added = []
    for request, (generated, minimum, ids) in enumerate(zip(num_generated, min_tokens, stop_ids, strict=True)):
        params = SamplingParams(
            min_tokens=minimum,
            max_tokens=None,
            stop_token_ids=list(ids),
            structured_outputs=StructuredOutputsParams(json_object=True) if grammar else None,
        )
        added.append((request, params, None, [0] * generated))
    processor = MinTokensLogitsProcessor(None, torch.device("cpu"), is_pin_memory=False)
    processor.update_state(BatchUpdate(batch_size=len(added), removed=[], added=added, moved=[]))
    return processor
