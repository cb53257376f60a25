"""The tensors that a step takes."""

from typing import Any, NamedTuple

from torch import Tensor

from torch_specops.spec_info import SpecInfo


class Batch(NamedTuple):
    """The running requests, one entry each, named as the ops name them. A logits processor that is off is None."""

    ids: Tensor
    tokens: Tensor
    lengths: Tensor
    prompt_lengths: Tensor
    min_tokens: Tensor
    max_tokens: Tensor
    stop_ids: Tensor
    temperature: Tensor
    seeds: Tensor
    top_k: Tensor | None = None
    top_p: Tensor | None = None
    min_p: Tensor | None = None
    stop_bytes: Tensor | None = None
    stop_lengths: Tensor | None = None
    repetition_penalty: Tensor | None = None
    frequency_penalty: Tensor | None = None
    presence_penalty: Tensor | None = None
    word_tokens: Tensor | None = None
    word_offsets: Tensor | None = None
    bias_ids: Tensor | None = None
    bias: Tensor | None = None
    allowed_ids: Tensor | None = None
    thinking_budget: Tensor | None = None
    turn_starts: Tensor | None = None
    start_marker: Tensor | None = None
    end_marker: Tensor | None = None

    def filter(self, keep_ids: Tensor) -> "Batch":
        kept = SpecInfo(**self._asdict()).filter(keep_ids)
        fields: dict[str, Any] = kept.fields
        return Batch(kept.ids, **fields)


class Rows(NamedTuple):
    """What the rows of one forward pass's logits stand for."""

    cu_rows: Tensor
    drafts: Tensor
    num_prompt_rows: Tensor | None = None
    bitmask: Tensor | None = None
    mask_starts: Tensor | None = None
    parents: Tensor | None = None
    draft_logits: Tensor | None = None
    block: bool = False
