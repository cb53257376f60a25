"""The dtypes and dimensions of every tensor argument. A name means the same in each op, unless the op overrides it."""

from collections.abc import Callable
from typing import NamedTuple

import torch


class Spec(NamedTuple):
    dtypes: tuple[torch.dtype, ...]
    dims: tuple[tuple[str, int], ...]
    """(name, extra): the axis is `name + extra` long. docs/layout.md explains the capital letters."""

    def __str__(self) -> str:
        return "[" + ", ".join(f"{name}+{extra}" if extra else name for name, extra in self.dims) + "]"


def _spec_maker(*dtypes: torch.dtype) -> Callable[[str], Spec]:
    def make(shape: str) -> Spec:
        parts = (dim.partition("+") for dim in shape.split())
        return Spec(dtypes, tuple((name, int(extra or 0)) for name, _, extra in parts))

    return make


ints = _spec_maker(torch.int32, torch.int64)
floats = _spec_maker(torch.float32, torch.float16, torch.bfloat16)
parameters = _spec_maker(torch.float32, torch.float16, torch.bfloat16, torch.float64)
mask_words = _spec_maker(torch.int32)
raw_bytes = _spec_maker(torch.uint8)

SPECS = {
    **dict.fromkeys(("logits", "logprobs"), floats("R V")),
    **dict.fromkeys(("cu_rows", "cu_inputs", "cu_kept"), ints("B+1")),
    **dict.fromkeys(("num_prompt_rows", "slots", "param_slots", "mask_starts", "num_acceptable"), ints("B")),
    **dict.fromkeys(("drafts", "parents", "grammar_drafts"), ints("B K")),
    "bitmask": mask_words("M words"),
    "mask_rows": ints("B K+1"),
    "tokens": ints("S L"),
    **dict.fromkeys(("lengths", "prompt_lengths", "computed", "ended"), ints("S")),
    **dict.fromkeys(("new_tokens", "path"), ints("B n")),
    **dict.fromkeys(("num_new", "seq_lens", "max_drafts", "max_inputs", "keep_ids"), ints("B")),
    **dict.fromkeys(("temperature", "top_p", "min_p", "repetition", "frequency", "presence"), parameters("P")),
    **dict.fromkeys(("seeds", "top_k", "num_generated", "min_tokens", "max_tokens"), ints("P")),
    **dict.fromkeys(("num_ids", "num_words", "num_stop_ids"), ints("P")),
    "token_ids": ints("P n"),
    "bias": parameters("P n"),
    "word_tokens": ints("P word_length"),
    "word_offsets": ints("P bad_words+1"),
    "thinking_budget": ints("P"),
    "turn_starts": ints("S"),
    "start_marker": ints("P start"),
    "end_marker": ints("P end"),
    "forced_ending": ints("P ending"),
    "draft_probs": floats("B K V"),
    "draft_logits": floats("P K V"),
    "stop_ids": ints("P ids"),
    "stop_bytes": raw_bytes("P N bytes"),
    "stop_lengths": ints("P N"),
    "vocab_bytes": raw_bytes("table"),
    "vocab_offsets": ints("T+1"),
    "transitions": ints("states byte"),
    "states": ints("B"),
    "accepting": Spec((torch.bool,), ints("states").dims),
    "marker": ints("end"),
    "marker_edges": ints("states end+1"),
    "depths": ints("R"),
    "vocab_ids": ints("V"),
    "chances": parameters("B K"),
    "budget": ints("one"),
    "beam_scores": floats("B W"),
    "block_table": ints("S blocks"),
    **dict.fromkeys(("cache_slots", "kept"), ints("T")),
    "checkpoints": ints("S intervals"),
    "have_ids": ints("N"),
}


def spec_in_call(name: str, spec: Spec, args: dict[str, object]) -> Spec:
    """Without a slot map a table's rows are the batch itself, and flat drafts have one entry for each row."""
    if args.get("flat_drafts") and name in ("drafts", "parents"):
        return ints("R")
    (first, extra), *others = spec.dims
    if (first == "S" and args.get("slots") is None) or (first == "P" and args.get("param_slots") is None):
        return Spec(spec.dtypes, (("B", extra), *others))
    return spec
