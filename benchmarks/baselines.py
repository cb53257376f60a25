"""Each benchmark workload in plain PyTorch, for `torch.compile`.

They are written for the workloads, where every request has the same number of rows, and so do a little less than the
ops. Each returns the leading results of its op. An op need not have one.
"""

import math

import torch

# No token of the workloads has more bytes.
_TOKEN_BYTES = 8


def _by_request(logits, cu_rows):
    return logits.view(len(cu_rows) - 1, -1, logits.shape[1])


def _count(size, like):
    return torch.arange(size, device=like.device)


def _leading(flags):
    return flags.int().cumprod(-1).sum(-1)


def ngram_propose(tokens, lengths, min_n, max_n, k):
    ends, lengths = _count(tokens.shape[1], tokens), lengths[:, None].long()
    running, matched = ends < lengths, 0
    for back in range(1, max_n + 1):
        running = running & (ends >= back) & (tokens.roll(back, 1) == tokens.gather(1, (lengths - back).clamp(min=0)))
        matched = matched + running.int()
    n, end = matched.max(1, keepdim=True)
    sources = end + _count(k, tokens)
    real = (n >= min_n) & (sources < lengths)
    return torch.where(real, tokens.gather(1, sources * real), -1), real.sum(1)


def append_tokens_(tokens, lengths, new_tokens, num_new):
    columns = _count(new_tokens.shape[1], tokens)
    places = lengths[:, None] + columns
    tokens.scatter_(1, places, torch.where(columns < num_new[:, None], new_tokens, tokens.gather(1, places)))
    lengths += num_new


def apply_grammar_bitmask_(logits, cu_rows, bitmask, mask_starts):
    rows, tokens = _by_request(logits, cu_rows), _count(logits.shape[1], logits)
    words = bitmask[mask_starts[:, None] + _count(rows.shape[1], logits)]
    rows.masked_fill_((words[..., tokens // 32] >> (tokens % 32)) & 1 == 0, -math.inf)


def grammar_reject_drafts(drafts, grammar_drafts, bitmask, mask_starts):
    words = bitmask[mask_starts[:, None] + _count(drafts.shape[1], drafts), drafts // 32]
    return _leading((drafts >= 0) & (drafts == grammar_drafts) & ((words >> (drafts % 32)) & 1 == 1))


def grammar_prune_drafts(drafts, **grammar):
    return drafts.where(_count(drafts.shape[1], drafts) < grammar_reject_drafts(drafts, **grammar)[:, None], -1)


def grammar_invalid_drafts(cu_rows, num_acceptable, num_rows):
    rows = _count(num_rows, cu_rows)
    request = (rows[:, None] >= cu_rows[1:-1]).sum(1)
    return rows - cu_rows[request] > num_acceptable[request]


def apply_min_tokens_(logits, cu_rows, num_generated, min_tokens, stop_ids):
    rows = _by_request(logits, cu_rows)
    ids = stop_ids[:, None].expand(-1, rows.shape[1], -1).long()
    stops = rows.gather(2, ids)
    early = num_generated[:, None] + _count(rows.shape[1], logits) < min_tokens[:, None]
    has_other = (rows != -math.inf).sum(2) > (stops != -math.inf).sum(2)
    rows.scatter_(2, ids, stops.masked_fill((early & has_other)[..., None], -math.inf))


def apply_top_k_top_p_(logits, cu_rows, temperature, top_p, top_k=None):
    rows = _by_request(logits, cu_rows)
    ordered = rows.sort(2, descending=True).values.float()
    if top_k is not None:
        kth = ordered.gather(2, (top_k.long() - 1)[:, None, None].expand(-1, rows.shape[1], 1))
        ordered = ordered.masked_fill(ordered < kth, -math.inf)
    probs = (ordered / temperature[:, None, None]).softmax(2)
    kept = probs.cumsum(2) - probs < top_p[:, None, None]
    rows.masked_fill_(rows < ordered.masked_fill(~kept, math.inf).amin(2, keepdim=True), -math.inf)


def verify_drafts(logits, cu_rows, drafts, temperature, seeds, seq_lens, greedy=False):
    """Its noise is torch's, so it emits other tokens than the op unless it is greedy."""
    rows = _by_request(logits, cu_rows).float()
    tokens = (rows if greedy else rows / temperature[:, None, None] - (-torch.rand_like(rows).log()).log()).argmax(2)
    num_new = _leading(tokens[:, :-1] == drafts) + 1
    return torch.where(_count(rows.shape[1], logits) < num_new[:, None], tokens, -1), num_new


def _stop_reasons(new_tokens, num_generated, min_tokens, max_tokens, stop_ids, **strings):
    generated = num_generated[:, None] + 1 + _count(new_tokens.shape[1], new_tokens)
    by_id = (new_tokens[..., None] == stop_ids[:, None]).any(2)
    by_string = _ends_a_string(new_tokens, num_generated, **strings) & (generated > min_tokens[:, None])
    return torch.where(by_id, 1, torch.where(by_string, 2, 3 * (generated >= max_tokens[:, None])))


def _ends_a_string(new_tokens, num_generated, stop_bytes, stop_lengths, vocab_bytes, vocab_offsets, tokens, lengths):
    width = stop_bytes.shape[2]
    back = width - _count(width, tokens)
    ids = torch.cat([tokens.gather(1, (lengths[:, None] - back).clamp(min=0)), new_tokens], 1).long()
    is_output = torch.nn.functional.pad(back <= num_generated[:, None], (0, new_tokens.shape[1]), value=True)
    ends = ((vocab_offsets[ids + 1] - vocab_offsets[ids]) * is_output).cumsum(1)
    places = _count(ids.shape[1] * _TOKEN_BYTES, tokens)
    owner = (places[:, None] >= ends[:, None, :-1]).sum(2)
    sources = vocab_offsets[ids + 1].gather(1, owner) - (ends.gather(1, owner) - places)
    text = torch.where(places < ends[:, -1:], vocab_bytes[sources.clamp(0, len(vocab_bytes) - 1)].int(), -1)
    windows = torch.nn.functional.pad(text, (width - 1, 0), value=-1)[:, places[:, None] + _count(width, tokens)]
    columns = stop_lengths[..., None] - back
    same = (windows[:, :, None] == stop_bytes.gather(2, columns.clamp(min=0))[:, None]) | (columns < 0)[:, None]
    ends_here = (same.all(3) & (stop_lengths > 0)[:, None]).any(2)
    return (ends_here[..., None] & (owner[..., None] == width + _count(new_tokens.shape[1], tokens))).any(1)


def check_stop(new_tokens, num_new, **rules):
    reasons = _stop_reasons(new_tokens, **rules)
    num_kept = torch.minimum(_leading(reasons == 0) + 1, num_new)
    return num_kept, reasons.gather(1, num_kept[:, None] - 1)[:, 0]


def spec_info_filter(fields, have_ids, keep_ids):
    entries = (keep_ids[:, None] == have_ids).int().argmax(1)
    return [field[entries] for field in fields], have_ids[entries]


def _text_of_rows(tokens, drafts):
    """[B, K+1, L+K]: each row's history, which fills L, and its drafts, right-aligned after -1s."""
    text, k = torch.cat([tokens, drafts], 1), drafts.shape[1]
    return torch.stack([torch.nn.functional.pad(text, (k - j, j - k), value=-1) for j in range(k + 1)], 1)


def apply_penalties_(logits, cu_rows, tokens, lengths, prompt_lengths, drafts, repetition, frequency, presence):
    rows, positions = _by_request(logits, cu_rows), _count(tokens.shape[1], tokens)
    empty = tokens.new_zeros(len(tokens), logits.shape[1])
    in_prompt = empty.scatter_add(1, tokens.long(), (positions < prompt_lengths[:, None]).int())[:, None] > 0
    is_output = (positions >= prompt_lengths[:, None]) & (positions < lengths[:, None])
    counts, each_row = empty.scatter_add(1, tokens.long(), is_output.int())[:, None], _count(rows.shape[1], logits)
    for j in range(drafts.shape[1]):
        counts = counts + ((drafts[:, j, None, None] == _count(logits.shape[1], logits)) & (each_row > j)[:, None])
    values, factor = rows.float(), torch.where(in_prompt | (counts > 0), repetition[:, None, None], 1.0)
    values = torch.where(values > 0, values / factor, values * factor)
    rows.copy_(values - frequency[:, None, None] * counts - presence[:, None, None] * (counts > 0))


def apply_bad_words_(logits, cu_rows, tokens, lengths, prompt_lengths, drafts, word_tokens, word_offsets):
    """For words of up to three tokens."""
    rows, text = _by_request(logits, cu_rows), _text_of_rows(tokens[:, -2:], drafts)
    first, last, hit = word_offsets[:, :-1], word_offsets[:, 1:].long() - 1, True
    for back in (1, 2):
        wanted = word_tokens.gather(1, (last - back).clamp(min=0))
        hit = hit & ((last - back < first)[:, None] | (wanted[:, None] == text[:, :, -back, None]))
    banned = word_tokens.gather(1, last)[:, None].expand_as(hit).long()
    rows.scatter_add_(2, banned, torch.where(hit, -math.inf, 0.0).to(logits.dtype))


def apply_logit_bias_(logits, cu_rows, token_ids, bias):
    rows = _by_request(logits, cu_rows)
    ids = token_ids[:, None].expand(-1, rows.shape[1], -1).long()
    rows.scatter_(2, ids, (rows.gather(2, ids) + bias[:, None]).to(logits.dtype))


def apply_allowed_tokens_(logits, cu_rows, token_ids):
    banned = logits.new_ones(len(token_ids), logits.shape[1], dtype=torch.bool).scatter(1, token_ids.long(), False)
    _by_request(logits, cu_rows).masked_fill_(banned[:, None], -math.inf)


def apply_thinking_budget_(
    logits, cu_rows, tokens, lengths, drafts, thinking_budget, turn_starts, start_marker, end_marker
):
    """For markers of one token."""
    rows, at = _by_request(logits, cu_rows), _count(tokens.shape[1] + drafts.shape[1], tokens)
    sizes = lengths[:, None] + _count(rows.shape[1], tokens)
    text = torch.cat([tokens, drafts], 1).scatter(1, sizes[:, :-1].long(), drafts)
    started = at.where((text == start_marker) & (at >= turn_starts[:, None]), len(at)).amin(1, keepdim=True) + 1
    ended = at.where((text == end_marker) & (at >= started), len(at)).amin(1, keepdim=True)
    forced = (sizes - started >= thinking_budget[:, None]) & (sizes <= ended)
    only_end = torch.where(_count(rows.shape[2], tokens) == end_marker, 0.0, -math.inf).to(logits.dtype)
    rows.copy_(only_end[:, None].where(forced[..., None], rows))


def token_logprobs(logits, cu_rows, token_ids, top_n):
    logprobs = _by_request(logits, cu_rows).float().log_softmax(2)
    scored, top = logprobs.gather(2, token_ids[..., None]), logprobs.topk(top_n, 2)
    return scored[..., 0], (logprobs > scored).sum(2) + 1, top.indices, top.values


def beam_candidates(logprobs, beam_scores, tokens, lengths, vocab_bytes, vocab_offsets, **rules):
    """Takes the best 2W, as engines do, and so loses beams when more than W of them stop."""
    (batch, width), vocab = beam_scores.shape, logprobs.shape[1]
    scores, index = (logprobs.view(batch, width, vocab) + beam_scores[..., None]).flatten(1).topk(2 * width)
    beams = (index // vocab + width * _count(batch, tokens)[:, None]).flatten()
    reasons = _stop_reasons(
        (index % vocab).view(-1, 1).int(),
        **{name: value.repeat_interleave(2 * width, 0) for name, value in rules.items()},
        tokens=tokens[beams],
        lengths=lengths[beams],
        vocab_bytes=vocab_bytes,
        vocab_offsets=vocab_offsets,
    ).view(batch, -1)
    going = scores.masked_fill(reasons != 0, -math.inf).topk(width).values
    ending = scores.masked_fill(reasons == 0, -math.inf)[:, :width].topk(width).values
    return torch.cat([going, ending], 1)
