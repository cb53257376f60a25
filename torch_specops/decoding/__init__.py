"""Decodes a transformers causal LM with the ops. `step.py` is the part that an engine would copy."""

from torch_specops.decoding.api import generate, stream
from torch_specops.decoding.completion import Chunk, Completion, GenerationError, Hypothesis, TokenLogprob
from torch_specops.decoding.draft_model import DraftModel
from torch_specops.decoding.drafts import DraftPolicy
from torch_specops.decoding.settings import Settings
from torch_specops.decoding.tree_policy import TreePolicy

__all__ = [
    "Chunk",
    "Completion",
    "DraftModel",
    "DraftPolicy",
    "GenerationError",
    "Hypothesis",
    "Settings",
    "TokenLogprob",
    "TreePolicy",
    "generate",
    "stream",
]
