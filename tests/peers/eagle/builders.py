"""SGLang's own `EagleDraftInput` and tree code, without an engine."""

import torch

from tests.peers import no_torchvision  # noqa: F401

# isort: split
from sglang.kernels.ops.speculative import spec_tree
from sglang.srt.speculative.eagle_info import EagleDraftInput

__all__ = ["OPTIONAL_FIELDS", "EagleDraftInput", "draft_input", "spec_tree"]

OPTIONAL_FIELDS = ("hidden_states", "draft_probs", "dsa_topk_indices")


def draft_input(
    batch: int,
    optional: tuple[str, ...] = ("hidden_states",),
    *,
    topk: int = 4,
    hidden_size: int = 24,
    vocab_size: int = 50,
) -> EagleDraftInput:
    """Random state in SGLang's dtypes. `.filter_batch(indices)` replaces its fields, so filter a `copy.copy`."""
    makers = {
        "hidden_states": lambda: torch.randn(batch, hidden_size).bfloat16(),
        "draft_probs": lambda: torch.rand(batch, vocab_size),
        "dsa_topk_indices": lambda: torch.randint(1000, (batch, 8), dtype=torch.int32),
    }
    return EagleDraftInput(
        topk_p=torch.rand(batch, topk),
        topk_index=torch.randint(vocab_size, (batch, topk)),
        bonus_tokens=torch.randint(vocab_size, (batch,), dtype=torch.int32),
        **{name: makers[name]() for name in optional},
    )
