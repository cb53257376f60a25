"""xgrammar: a JSON schema as the bitmasks of the grammar ops, made by the classes that `generate` uses."""

from torch_specops.decoding.grammar import Grammars, Masks
from torch_specops.decoding.language import JsonSchema

__all__ = ["Grammars", "JsonSchema", "Masks"]
