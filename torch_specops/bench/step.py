"""A whole decoding step on fixed buffers, as a server would capture it."""

from typing import Any

import torch
from torch import Tensor

from torch_specops.bench.data import SyntheticData
from torch_specops.bench.timing import Contender
from torch_specops.bench.workloads import BUILDERS


def whole_step(data: SyntheticData, batch: int, device: torch.device, dtype: torch.dtype) -> Contender:
    state = step_state(data, batch, device, dtype)
    saved = {name: state[name].clone() for name in ("logits", "lengths")}

    def reset() -> None:
        for name, value in saved.items():
            state[name].copy_(value)

    return Contender(lambda: step(torch.ops.specops, state), reset)


def step_state(
    data: SyntheticData, batch: int, device: torch.device, dtype: torch.dtype = torch.bfloat16
) -> dict[str, Tensor]:
    """Sampling requests under a grammar, below `min_tokens`, with stop strings, and with every draft accepted."""
    masks, stops = (BUILDERS[op](data, batch, device, dtype).args for op in ("apply_grammar_bitmask_", "check_stop"))
    ids = torch.arange(batch, device=device)
    state = masks | stops
    state |= {
        "lengths": stops["lengths"] - (data.num_drafts + 1),
        "min_tokens": stops["num_generated"] + 2,
        "drafts": torch.zeros(batch, data.num_drafts, dtype=torch.int32, device=device),
        "temperature": torch.full((batch,), 0.8, device=device),
        "seeds": ids + 1,
        "ids": ids,
    }
    for j in range(data.num_drafts):
        new_tokens = step(torch.ops.specops, {name: value.clone() for name, value in state.items()})[0]
        state["drafts"][:, j] = new_tokens[:, j]
    return state


def step(ops: Any, state: dict[str, Tensor]) -> tuple[Tensor, ...]:
    """`ops` is `torch.ops.specops` or the reference. Changes the state's logits, tokens and lengths."""

    def pick(*names: str) -> dict[str, Tensor]:
        return {name: state[name] for name in names}

    rows, masks, history = pick("logits", "cu_rows"), pick("bitmask", "mask_starts"), pick("tokens", "lengths")
    stops, drafts = pick("num_generated", "min_tokens", "stop_ids"), state["drafts"]
    strings = pick("stop_bytes", "stop_lengths", "vocab_bytes", "vocab_offsets")
    ops.apply_grammar_bitmask_(**rows, **masks)
    ops.apply_min_tokens_(**rows, **stops)
    limit = ops.grammar_reject_drafts(drafts, drafts, **masks)
    new_tokens, num_new, status = ops.verify_drafts(
        **rows, **pick("drafts", "temperature", "seeds"), seq_lens=state["lengths"], num_acceptable=limit
    )
    num_kept, reason, _, _ = ops.check_stop(new_tokens, num_new, **stops, **pick("max_tokens"), **strings, **history)
    ops.append_tokens_(**history, new_tokens=new_tokens, num_new=num_kept)
    proposal = ops.ngram_propose(**history, min_n=2, max_n=4, k=drafts.shape[1])
    kept, _ = ops.spec_info_filter(list(proposal), state["ids"], state["ids"])
    return new_tokens, status, num_kept, reason, *kept
