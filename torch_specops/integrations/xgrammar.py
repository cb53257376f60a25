"""A grammar as an automaton for the device, from xgrammar, or as bitmasks from a matcher on the host."""

from torch_specops.automata import Automaton, automaton
from torch_specops.decoding.grammar import Grammars, Masks
from torch_specops.decoding.language import JsonSchema
from torch_specops.decoding.vocab import token_bytes

__all__ = ["Automaton", "Grammars", "JsonSchema", "Masks", "automaton", "token_bytes"]
