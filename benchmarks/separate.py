"""The job of a `decode_step_` workload, done by the separate ops."""

from typing import Any

import torch
from torch import Tensor

from torch_specops import snapshot_rows
from torch_specops.ops._processors import CONTROLS, FILTERS, process_

ops = torch.ops.specops


def separate_step(args: dict[str, Any]) -> Tensor:
    """Writes the logits too, and returns the new tokens."""
    rows, history = (args["logits"], args["cu_rows"]), (args["tokens"], args["lengths"])
    drafts, temperature = args["drafts"], args["temperature"]
    scored, divisors = rows, temperature if args.get("processed_logprobs") else None
    if "top_n" in args and divisors is None:
        scored = snapshot_rows(*rows, torch.ones(len(drafts), dtype=torch.bool), len(args["logits"]))
    # No workload that comes here has a minimum.
    process_(args, (*CONTROLS, FILTERS))
    new_tokens, num_new, _ = ops.verify_drafts(*rows, drafts, temperature, args["seeds"], args["lengths"])
    rules = args["lengths"] - args["prompt_lengths"], args["min_tokens"], args["max_tokens"], args["stop_ids"]
    num_kept, *_ = ops.check_stop(new_tokens, num_new, *rules)
    if "top_n" in args:
        ops.token_logprobs(*scored, new_tokens, args["top_n"], num_tokens=num_kept, temperature=divisors)
    ops.append_tokens_(*history, new_tokens, num_kept)
    return new_tokens
