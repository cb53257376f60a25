"""Describes `SPECOPS_TREE` to SGLang 1.0: it is `NGRAM` with another source of trees."""

from typing import Any

from sglang.srt.speculative.spec_info import SpeculativeAlgorithm
from sglang.srt.speculative.spec_registry import CustomSpecAlgo

from torch_specops.limits import MAX_NODES

_NGRAM = SpeculativeAlgorithm.NGRAM


class TreeAlgorithm(CustomSpecAlgo):  # type: ignore[misc]
    is_ngram = staticmethod(_NGRAM.is_ngram)
    has_draft_kv = staticmethod(_NGRAM.has_draft_kv)
    has_draft_model = staticmethod(_NGRAM.has_draft_model)
    build_disagg_draft_input = staticmethod(_NGRAM.build_disagg_draft_input)

    def handle_server_args(self, server_args: Any) -> None:
        if server_args.device == "npu":
            raise ValueError(
                f"torch-specops: {self.name} cannot run on an NPU, where SGLang's attention takes no tree mask "
                "and its n-gram worker does not import"
            )
        if server_args.speculative_ngram_external_corpus_path is not None:
            raise ValueError(f"torch-specops: {self.name} takes no --speculative-ngram-external-corpus-path")
        if (server_args.speculative_num_draft_tokens or 0) > MAX_NODES + 1:
            raise ValueError(f"torch-specops: {self.name} takes --speculative-num-draft-tokens up to {MAX_NODES + 1}")
        _NGRAM.handle_server_args(server_args)


def register(name: str) -> None:
    SpeculativeAlgorithm.register(name, supports_overlap=True, spec_class=TreeAlgorithm)(_worker_class)


def _worker_class(server_args: Any) -> type:
    from torch_specops.integrations.sglang.worker import TreeWorker

    return TreeWorker
