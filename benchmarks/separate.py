"""The job of a `decode_step_` workload, done by the separate ops. It makes only calls that 0.1.0 has."""

from typing import Any

import torch
from torch import Tensor

from torch_specops import snapshot_rows

ops = torch.ops.specops


def separate_step(args: dict[str, Any]) -> Tensor:
    """For a grammar, penalties, top-k, top-p and logprobs. Writes the logits too, and returns the new tokens."""
    rows, history = (args["logits"], args["cu_rows"]), (args["tokens"], args["lengths"])
    drafts, temperature = args["drafts"], args["temperature"]
    if "top_n" in args:
        raw = snapshot_rows(*rows, torch.ones(len(drafts), dtype=torch.bool), len(args["logits"]))
    if "repetition" in args:
        penalties = {name: args[name] for name in ("repetition", "frequency", "presence")}
        ops.apply_penalties_(*rows, *history, args["prompt_lengths"], drafts, **penalties)
    if "bitmask" in args:
        ops.apply_grammar_bitmask_(*rows, args["bitmask"], args["mask_starts"])
    ops.apply_top_k_top_p_(*rows, temperature, top_k=args.get("top_k"), top_p=args["top_p"])
    new_tokens, num_new, _ = ops.verify_drafts(*rows, drafts, temperature, args["seeds"], args["lengths"])
    rules = args["lengths"] - args["prompt_lengths"], args["min_tokens"], args["max_tokens"], args["stop_ids"]
    num_kept, *_ = ops.check_stop(new_tokens, num_new, *rules)
    if "top_n" in args:
        ops.token_logprobs(*raw, new_tokens, args["top_n"], num_tokens=num_kept)
    ops.append_tokens_(*history, new_tokens, num_kept)
    return new_tokens
