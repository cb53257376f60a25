"""Short ways to write small fixed calls, and the parts that valid calls share."""

import math

import torch

from torch_specops import pack_stop_strings, pack_vocab
from torch_specops.ops import OPS

INF, NAN, BIG = math.inf, math.nan, 2**31 - 1
SPECS = {name: spec for op in OPS.values() for name, spec in op.specs.items()}


def as_tensors(args, device, int_dtype=torch.int32):
    """Lists become tensors of the dtype that their name implies."""

    def convert(name, value):
        if name in ("fields", "caches", "state_caches", "values"):
            return [torch.as_tensor(each).to(device) for each in value]
        if isinstance(value, torch.Tensor):
            return value.to(device)
        if not isinstance(value, list):
            return value
        dtypes = SPECS[name].dtypes
        return torch.tensor(value, dtype=int_dtype if int_dtype in dtypes else dtypes[0], device=device)

    return {name: convert(name, value) for name, value in args.items()}


def call(op, device, int_dtype=torch.int32, **args):
    """Run an op; return its outputs, or the tensors that it wrote, as lists."""
    overload = getattr(torch.ops.specops, op).default
    args = as_tensors(args, device, int_dtype)
    results = overload(**args)
    if results is None:
        results = tuple(args[a.name] for a in overload._schema.arguments if a.is_write)
    lists = _to_lists(results)
    return lists[0] if isinstance(results, tuple) and len(results) == 1 else lists


def _to_lists(value):
    return value.tolist() if isinstance(value, torch.Tensor) else [_to_lists(item) for item in value]


def zeros(rows, columns):
    return [[0.0] * columns for _ in range(rows)]


def one_hot(tokens, vocab):
    return [[0.0 if column == token else -INF for column in range(vocab)] for token in tokens]


def banned(logits):
    return [[token for token, value in enumerate(row) if value == -INF] for row in logits]


def strings(stops, vocab):
    return {**pack_stop_strings(stops)._asdict(), **pack_vocab(vocab)._asdict()}


def transitions_of(*states):
    """Each state maps a byte to the next state."""
    return [[edges.get(bytes([byte]), -1) for byte in range(256)] for edges in states]


# Two requests, both of which every op has work to do for.
ROWS = {"logits": [[0.0, 1.0, 2.0, 3.0]] * 5, "cu_rows": [0, 2, 5], "num_prompt_rows": [0, 1]}
HISTORY = {"tokens": [[1, 2, 1, 0, 0], [3, 3, 3, 0, 0]], "lengths": [3, 3], "slots": [1, 0]}
CONTEXT = {**ROWS, **HISTORY, "prompt_lengths": [1, 1], "drafts": [[1], [3]], "param_slots": [1, 0]}
CONTEXT["parents"] = [[-1], [-1]]
MASKS = {"bitmask": [[0b1010]] * 4, "mask_starts": [0, 2]}
AUTOMATON = {"transitions": transitions_of({b"b": 1}, {b"c": 1, b"d": 0})}
AUTOMATON |= pack_vocab([b"a", b"b", b"c", b"d"])._asdict()
STOPS = {"num_generated": [1, 1], "min_tokens": [3, 3], "stop_ids": [[0, -1], [0, 2]]}
STOP_RULES = {**STOPS, "max_tokens": [9, 9], **strings([["bc"], ["dd"]], [b"a", b"b", b"c", b"d"])}
NEW = {"new_tokens": [[3, 1], [2, 1]], "num_new": [2, 1]}
IDS = {**ROWS, "token_ids": [[1, 2], [3, 0]], "num_ids": [2, 2], "param_slots": [1, 0]}
WALK = {
    "drafts": [[3], [3]],
    "temperature": [0.0, 1.0],
    "seeds": [1, 2],
    "num_acceptable": [1, 1],
    "param_slots": [1, 0],
}
FILTERS = {"top_k": [3, 3], "top_p": [0.8, 0.8], "min_p": [0.01, 0.01]}
PENALTIES = {"repetition": [2.0, 2.0], "frequency": [1.0, 1.0], "presence": [1.0, 1.0]}
WORDS = {"word_tokens": [[0, 1, 2]] * 2, "word_offsets": [[0, 1, 3]] * 2, "num_words": [2, 2]}
THINKING = {"thinking_budget": [3, 3], "turn_starts": [0, 0], "start_marker": [[1, -1], [3, -1]]}
THINKING |= {"end_marker": [[0], [0]], "forced_ending": [[1, 0], [0, 2]]}
DIGITS = [b"%d" % digit for digit in range(10)]
