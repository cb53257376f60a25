import math
from typing import Any

import torch
from torch import Tensor

from torch_specops.reference.append_tokens import append_tokens_
from torch_specops.reference.apply_allowed_tokens import apply_allowed_tokens_
from torch_specops.reference.apply_bad_words import apply_bad_words_
from torch_specops.reference.apply_grammar_bitmask import apply_grammar_bitmask_
from torch_specops.reference.apply_logit_bias import apply_logit_bias_
from torch_specops.reference.apply_min_tokens import apply_min_tokens_, with_fp32_masks
from torch_specops.reference.apply_penalties import apply_penalties_
from torch_specops.reference.apply_thinking_budget import apply_thinking_budget_
from torch_specops.reference.apply_top_k_top_p import apply_top_k_top_p_
from torch_specops.reference.batch import live_requests
from torch_specops.reference.check_stop import check_stop
from torch_specops.reference.token_logprobs import token_logprobs
from torch_specops.reference.verify_drafts import verify_drafts
from torch_specops.reference.verify_tree import verify_tree


def apply_controls(logits: Tensor, step: dict[str, Any], param_slots: Tensor) -> None:
    """Those before `min_tokens`. `step` holds the step's arguments; `param_slots` is -1 for padding requests."""

    def given(*names: str) -> dict[str, Any]:
        return {name: step[name] for name in names}

    rows: dict[str, Any] = {"logits": logits, **given("cu_rows", "num_prompt_rows")}
    live: dict[str, Any] = rows | {"param_slots": param_slots}
    context = live | given("tokens", "lengths", "slots", "drafts", "parents", "flat_drafts")
    if step["bias_ids"] is not None:
        apply_logit_bias_(token_ids=step["bias_ids"], bias=step["bias"], num_ids=step["num_bias_ids"], **live)
    apply_penalties_(**given("prompt_lengths", "repetition", "frequency", "presence"), **context)
    if step["word_tokens"] is not None:
        starts = step["prompt_lengths" if step["word_starts"] is None else "word_starts"]
        apply_bad_words_(prompt_lengths=starts, **given("word_tokens", "word_offsets", "num_words"), **context)
    if step["allowed_ids"] is not None:
        apply_allowed_tokens_(token_ids=step["allowed_ids"], num_ids=step["num_allowed_ids"], **live)
    if step["bitmask"] is not None:
        form, padding = (
            ("mask_starts", param_slots < 0) if step["mask_rows"] is None else ("mask_rows", param_slots[:, None] < 0)
        )
        apply_grammar_bitmask_(bitmask=step["bitmask"], **{form: step[form].masked_fill(padding, -1)}, **rows)
    if step["thinking_budget"] is not None:
        markers = given("start_marker", "end_marker", "forced_ending")
        apply_thinking_budget_(**given("thinking_budget", "turn_starts"), **markers, **context)


def decode_step_(
    logits: Tensor,
    cu_rows: Tensor,
    drafts: Tensor,
    tokens: Tensor,
    lengths: Tensor,
    prompt_lengths: Tensor,
    temperature: Tensor,
    seeds: Tensor,
    min_tokens: Tensor,
    max_tokens: Tensor,
    stop_ids: Tensor,
    *,
    parents: Tensor | None = None,
    slots: Tensor | None = None,
    param_slots: Tensor | None = None,
    num_prompt_rows: Tensor | None = None,
    flat_drafts: bool = False,
    k: int | None = None,
    bias_ids: Tensor | None = None,
    bias: Tensor | None = None,
    num_bias_ids: Tensor | None = None,
    repetition: Tensor | None = None,
    frequency: Tensor | None = None,
    presence: Tensor | None = None,
    word_tokens: Tensor | None = None,
    word_offsets: Tensor | None = None,
    num_words: Tensor | None = None,
    word_starts: Tensor | None = None,
    allowed_ids: Tensor | None = None,
    num_allowed_ids: Tensor | None = None,
    bitmask: Tensor | None = None,
    mask_starts: Tensor | None = None,
    top_k: Tensor | None = None,
    top_p: Tensor | None = None,
    min_p: Tensor | None = None,
    num_acceptable: Tensor | None = None,
    draft_probs: Tensor | None = None,
    draft_logits: Tensor | None = None,
    num_stop_ids: Tensor | None = None,
    stop_bytes: Tensor | None = None,
    stop_lengths: Tensor | None = None,
    vocab_bytes: Tensor | None = None,
    vocab_offsets: Tensor | None = None,
    top_n: int | None = None,
    thinking_budget: Tensor | None = None,
    turn_starts: Tensor | None = None,
    start_marker: Tensor | None = None,
    end_marker: Tensor | None = None,
    forced_ending: Tensor | None = None,
    block: bool = False,
    mask_rows: Tensor | None = None,
    processed_logprobs: bool = False,
) -> tuple[Tensor, ...]:
    """The op with its arguments flat. `torch_specops.decode_step_` takes them in groups, and documents them."""
    step = dict(locals())
    raw, logits, batch = logits, logits.detach().to(torch.float32, copy=True), len(cu_rows) - 1
    # Requests may share a row of the parameter tables, so each gets a row of its own for what it has generated.
    rows, seq_lens, generated, minimum, maximum = (torch.full((batch,), -1) for _ in range(5))
    for request, slot, p in live_requests(batch, slots, param_slots):
        length = int(lengths[slot])
        rows[request], seq_lens[request] = p, length
        generated[request] = length - min(max(int(prompt_lengths[slot]), 0), length)
        minimum[request], maximum[request] = min_tokens[p], max_tokens[p]

    def own(table: Tensor | None) -> Any:
        return table if table is None or len(table) == 0 else table[rows.clamp(min=0)]

    live: dict[str, Any] = {"num_prompt_rows": num_prompt_rows, "param_slots": rows}
    by_request: dict[str, Any] = {"param_slots": torch.where(rows < 0, -1, torch.arange(batch))}
    tree: dict[str, Any] = {"parents": parents, "flat_drafts": flat_drafts}

    apply_controls(logits, step, rows)
    stops: dict[str, Any] = {"stop_ids": own(stop_ids), "num_stop_ids": own(num_stop_ids), **by_request}
    seen = with_fp32_masks(logits, raw.dtype)
    apply_min_tokens_(
        seen, cu_rows, generated, minimum, **stops, num_prompt_rows=num_prompt_rows, drafts=drafts, **tree
    )
    logits.masked_fill_(seen == -math.inf, -math.inf)
    apply_top_k_top_p_(logits, cu_rows, temperature, top_k=top_k, top_p=top_p, min_p=min_p, **live)

    walk: dict[str, Any] = {"num_acceptable": num_acceptable, "flat_drafts": flat_drafts, "k": k, **live}
    sampling = temperature, seeds, seq_lens
    if parents is None:
        new_tokens, num_new, status = verify_drafts(
            logits, cu_rows, drafts, *sampling, draft_probs=draft_probs, draft_logits=draft_logits, block=block, **walk
        )
        path = torch.arange(new_tokens.shape[1], dtype=torch.int32).expand_as(new_tokens)
    else:
        new_tokens, num_new, status, path = verify_tree(logits, cu_rows, drafts, parents, *sampling, **walk)

    strings: dict[str, Any] = {"stop_bytes": own(stop_bytes), "stop_lengths": own(stop_lengths), "slots": slots}
    strings |= {"vocab_bytes": vocab_bytes, "vocab_offsets": vocab_offsets, "tokens": tokens, "lengths": lengths}
    num_kept, *stop = check_stop(new_tokens, num_new, generated, minimum, maximum, **stops, **strings)
    dropped = torch.arange(new_tokens.shape[1]) >= num_kept[:, None]
    new_tokens, path = new_tokens.masked_fill(dropped, -1), path.masked_fill(dropped, -1)
    scored = new_tokens[:, :0] if top_n is None else new_tokens
    source, divisors = (logits, temperature) if processed_logprobs else (raw, None)
    logprobs = token_logprobs(source, cu_rows, scored, top_n or 0, path=path, temperature=divisors, **live)
    append_tokens_(tokens, lengths, new_tokens, num_kept, slots=slots)
    return new_tokens, num_kept, *stop, status, path, *logprobs
