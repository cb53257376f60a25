"""The logits processors as separate ops, for beam search and draft models, which need the changed scores themselves."""

from torch import Tensor

from torch_specops.decoding.batch import Batch, Rows
from torch_specops.decoding.step import controls_of
from torch_specops.ops._processors import CONTROLS, MIN_TOKENS, process_


def constrain_(logits: Tensor, rows: Rows, batch: Batch) -> None:
    """Apply all but top-k and top-p."""
    layout = {"logits": logits, "cu_rows": rows.cu_rows, "drafts": rows.drafts}
    generated = {"num_generated": batch.lengths - batch.prompt_lengths}
    process_(batch._asdict() | controls_of(rows, batch)._asdict() | layout | generated, (*CONTROLS, MIN_TOKENS))
