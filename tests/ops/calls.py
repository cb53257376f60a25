"""Short ways to write small fixed calls, and one valid call of each op."""

import math

import torch

from torch_specops import pack_stop_strings, pack_vocab
from torch_specops.ops import OPS

INF, NAN = math.inf, math.nan
SPECS = {name: spec for op in OPS.values() for name, spec in op.specs.items()}


def as_tensors(args, device, int_dtype=torch.int32):
    """Lists become tensors of the dtype that their name implies."""

    def convert(name, value):
        if name == "fields":
            return [torch.as_tensor(field).to(device) for field in value]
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


_ROWS = {"logits": [[0.0, 1.0, 2.0, 3.0]] * 5, "cu_rows": [0, 2, 5], "num_prompt_rows": [0, 1]}
_HISTORY = {"tokens": [[1, 2, 1, 0, 0], [3, 3, 3, 0, 0]], "lengths": [3, 3], "slots": [1, 0]}
_CONTEXT = {**_ROWS, **_HISTORY, "prompt_lengths": [1, 1], "drafts": [[1], [3]], "param_slots": [1, 0]}
_CONTEXT["parents"] = [[-1], [-1]]
_MASKS = {"bitmask": [[0b1010]] * 4, "mask_starts": [0, 2]}
_STOPS = {"num_generated": [1, 1], "min_tokens": [3, 3], "stop_ids": [[0, -1], [0, 2]]}
_STOP_RULES = {**_STOPS, "max_tokens": [9, 9], **strings([["bc"], ["dd"]], [b"a", b"b", b"c", b"d"])}
_NEW = {"new_tokens": [[3, 1], [2, 1]], "num_new": [2, 1]}
_IDS = {**_ROWS, "token_ids": [[1, 2], [3, 0]], "num_ids": [2, 2], "param_slots": [1, 0]}
_WALK = {
    "drafts": [[3], [3]],
    "temperature": [0.0, 1.0],
    "seeds": [1, 2],
    "num_acceptable": [1, 1],
    "param_slots": [1, 0],
}
_CUTS = {"top_k": [3, 3], "top_p": [0.8, 0.8], "min_p": [0.01, 0.01]}
_PENALTIES = {"repetition": [2.0, 2.0], "frequency": [1.0, 1.0], "presence": [1.0, 1.0]}
_WORDS = {"word_tokens": [[0, 1, 2]] * 2, "word_offsets": [[0, 1, 3]] * 2, "num_words": [2, 2]}
_THINKING = {"thinking_budget": [3, 3], "turn_starts": [0, 0], "start_marker": [[1, -1], [3, -1]]}
_THINKING |= {"end_marker": [[0], [0]], "forced_ending": [[1, 0], [0, 2]]}

# Two requests, both of which every op has work to do for.
VALID = {
    "append_tokens_": {**_HISTORY, **_NEW},
    "ngram_propose": {**_HISTORY, "min_n": 1, "max_n": 2, "k": 2, "max_drafts": [2, 2]},
    "apply_grammar_bitmask_": {**_ROWS, **_MASKS},
    "grammar_reject_drafts": {"drafts": [[1, 3], [1, 3]], "grammar_drafts": [[1, 3], [1, 3]], **_MASKS},
    "grammar_prune_drafts": {
        "drafts": [[1, 3]] * 2,
        "grammar_drafts": [[1, 3]] * 2,
        "parents": [[-1, 0]] * 2,
        **_MASKS,
    },
    "grammar_invalid_drafts": {
        "cu_rows": [0, 2, 5],
        "num_acceptable": [0, 0],
        "num_rows": 5,
        "num_prompt_rows": [0, 1],
    },
    "apply_min_tokens_": {**_ROWS, **_STOPS, "num_stop_ids": [1, 2], "param_slots": [1, 0]},
    "apply_top_k_top_p_": {**_ROWS, **_CUTS, "temperature": [1.0, 1.0], "param_slots": [1, 0]},
    "verify_drafts": {**_ROWS, **_WALK, "seq_lens": [3, 3], "draft_probs": [[[0.25] * 4]] * 2},
    "sample_drafts": {
        **{name: _ROWS[name] for name in ("logits", "cu_rows")},
        **{name: _WALK[name] for name in ("temperature", "seeds", "param_slots")},
        "depths": [0, 1, 1, -1, 2],
        "seq_lens": [3, 3],
        "num_children": 2,
    },
    "tree_layout": {"drafts": [[1, 2, 3], [3, -1, 0]], "parents": [[-1, -1, 0], [-1, 0, -1]]},
    "verify_tree": {**_ROWS, **_WALK, "parents": [[-1], [-1]], "seq_lens": [3, 3]},
    "decode_step_": {
        **_CONTEXT,
        **{name: value for name, value in _WALK.items() if name != "num_acceptable"},
        **_MASKS,
        **_WORDS,
        **_PENALTIES,
        **_THINKING,
        **_CUTS,
        **{name: value for name, value in _STOP_RULES.items() if name != "num_generated"},
        "num_stop_ids": [1, 2],
        "bias_ids": [[1, 2], [3, 0]],
        "bias": [[1.0, 2.0], [3.0, 4.0]],
        "num_bias_ids": [2, 2],
        "word_starts": [0, 0],
        "allowed_ids": [[1, 2, 3], [3, 1, 0]],
        "num_allowed_ids": [3, 3],
        "top_n": 2,
    },
    "update_draft_table_": {
        **_HISTORY,
        "table": [zeros(2, 16)] * 4,
        "drafts": [[1], [3]],
        "parents": [[-1], [-1]],
        "top_ids": [[[1, 2], [3, 0]]] * 2,
        "top_logprobs": [[[-0.5, -1.0]] * 2] * 2,
        "param_slots": [1, 0],
        "salts": [0, 5],
    },
    "tree_propose": {
        **_HISTORY,
        "table": [zeros(2, 16)] * 4,
        "k": 2,
        "temperature": [0.0, 1.0],
        "seeds": [1, 2],
        "param_slots": [1, 0],
        "max_depth": [2, 2],
        "salts": [0, 5],
    },
    "check_stop": {**_NEW, **_STOP_RULES, **_HISTORY, "num_stop_ids": [1, 2], "param_slots": [1, 0]},
    "spec_info_filter": {"fields": [[10, 20], [[0.5], [1.5]]], "have_ids": [7, 8], "keep_ids": [8, 9, 7]},
    "apply_penalties_": {**_CONTEXT, **_PENALTIES},
    "apply_bad_words_": {**_CONTEXT, **_WORDS},
    "apply_thinking_budget_": {name: value for name, value in _CONTEXT.items() if name != "prompt_lengths"} | _THINKING,
    "apply_logit_bias_": {**_IDS, "bias": [[1.0, 2.0], [3.0, 4.0]]},
    "apply_allowed_tokens_": _IDS,
    "token_logprobs": {**_ROWS, "token_ids": [[1, 2], [3, 0]], "top_n": 2, "num_tokens": [2, 2]},
    "beam_candidates": {
        **_STOP_RULES,
        "logprobs": [[-4.0, -3.0, -2.0, -1.0]] * 4,
        "beam_scores": [[0.0, -0.5]] * 2,
        "tokens": [[1, 2, 1]] * 4,
        "lengths": [3] * 4,
    },
}
