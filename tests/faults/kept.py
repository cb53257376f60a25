"""Every seeded fault: what it is, how it shows, and its op, property and smallest counterexample.

`python -m tests.faults.keep` writes this file, and tests/ops/test_kept.py replays it on every backend.
"""

# ruff: noqa: C408, E501
# fmt: off
from math import inf, nan

import torch

from torch_specops import testing

KEPT = {}

# Stop strings never reach beam search.
# -> scores[0, 0] is 0.0, but the reference gives -inf
KEPT['beams_ignore_stop_strings'] = 'beam_candidates', 'equals_reference', dict(
    logprobs=torch.tensor([[0.0], [0.0]]),
    beam_scores=torch.tensor([[0.0, -2.5]]),
    num_generated=torch.tensor([1]),
    min_tokens=torch.tensor([0]),
    max_tokens=torch.tensor([4294967296]),
    stop_ids=torch.tensor([[-1]]),
    stop_bytes=torch.tensor([[[98, 97, 0]]], dtype=torch.uint8),
    stop_lengths=torch.tensor([[2]]),
    vocab_bytes=torch.tensor([98, 97, 97], dtype=torch.uint8),
    vocab_offsets=torch.tensor([0, 3]),
    tokens=torch.tensor([[0], [0]]),
    lengths=torch.tensor([1, 1]),
)

# Only the first stop id ends a beam.
# -> scores[0, 0] is 0.0, but the reference gives -inf
KEPT['beams_end_only_on_eos'] = 'beam_candidates', 'equals_reference', dict(
    logprobs=torch.tensor([[0.0, 0.0], [0.0, 0.0], [0.0, 0.0]]),
    beam_scores=torch.tensor([[-2.5, -10000.0, 0.0]]),
    num_generated=torch.tensor([1]),
    min_tokens=torch.tensor([1]),
    max_tokens=torch.tensor([7]),
    stop_ids=torch.tensor([[0, 1]]),
)

# A stop string ends a beam before `min_tokens`.
# -> scores[0, 0] is -inf, but the reference gives 0.0
KEPT['beams_ignore_min_tokens'] = 'beam_candidates', 'equals_reference', dict(
    logprobs=torch.tensor([[0.0], [0.0], [0.0]]),
    beam_scores=torch.tensor([[-inf, 0.0, 0.0]]),
    num_generated=torch.tensor([33]),
    min_tokens=torch.tensor([34]),
    max_tokens=torch.tensor([39]),
    stop_ids=testing.strided(torch.empty((1, 0), dtype=torch.int64), (0, 0), 0),
    stop_bytes=torch.tensor([[[97, 98, 97]]], dtype=torch.uint8),
    stop_lengths=torch.tensor([[3]]),
    vocab_bytes=torch.tensor([97, 98, 97], dtype=torch.uint8),
    vocab_offsets=torch.tensor([0, 3]),
    tokens=torch.tensor([[0] * 33, [0] * 33, [0] * 33]),
    lengths=torch.tensor([0, 33, 33]),
)

# Only the best 2W candidates are looked at, however many of them stop.
# -> scores[0, 1] is -inf, but the reference gives -0.30000001192092896
KEPT['too_few_live_beams'] = 'beam_candidates', 'equals_reference', dict(
    logprobs=torch.tensor([[1.0, 1.0, 1.0, 1.0], [1.0, 0.0, 0.0, 0.0]]),
    beam_scores=torch.tensor([[-1.0, -0.3]]),
    num_generated=torch.tensor([1]),
    min_tokens=torch.tensor([0]),
    max_tokens=torch.tensor([3]),
    stop_ids=torch.tensor([[0]]),
    stop_bytes=torch.tensor([[[97, 97, 97]]], dtype=torch.uint8),
    stop_lengths=torch.tensor([[3]]),
    vocab_bytes=torch.tensor([97, 97, 97, 97, 97, 97], dtype=torch.uint8),
    vocab_offsets=torch.tensor([0, 3, 3, 5, 6]),
    tokens=torch.tensor([[0], [1]]),
    lengths=torch.tensor([1, 1]),
)

# Stop strings are matched against the history of the request's best beam.
# -> scores[0, 1] is 0.0, but the reference gives -0.30000001192092896
KEPT['beams_share_one_history'] = 'beam_candidates', 'equals_reference', dict(
    logprobs=torch.tensor([[1.0, 1.0, 1.0, 1.0], [1.0, 0.0, 0.0, 0.0]]),
    beam_scores=torch.tensor([[-1.0, -0.3]]),
    num_generated=torch.tensor([1]),
    min_tokens=torch.tensor([0]),
    max_tokens=torch.tensor([3]),
    stop_ids=torch.tensor([[0]]),
    stop_bytes=torch.tensor([[[97, 97, 97]]], dtype=torch.uint8),
    stop_lengths=torch.tensor([[3]]),
    vocab_bytes=torch.tensor([97, 97, 97, 97, 97, 97], dtype=torch.uint8),
    vocab_offsets=torch.tensor([0, 3, 3, 5, 6]),
    tokens=torch.tensor([[0], [1]]),
    lengths=torch.tensor([1, 1]),
)

# The bonus row is masked whenever the first row is.
# -> logits[1, 0] is -inf, but a step with no drafts gives 0.0
KEPT['min_tokens_on_bonus_row'] = 'apply_min_tokens_', 'row_equals_plain_step', dict(
    logits=torch.tensor([[0.0, 0.0], [0.0, 0.0]]),
    cu_rows=torch.tensor([0, 2]),
    num_generated=torch.tensor([0]),
    min_tokens=torch.tensor([1]),
    stop_ids=torch.tensor([[-1, 3, 0]]),
)

# Stop ids are still banned when exactly `min_tokens` have been generated.
# -> logits[0, 0] is -inf, but the reference gives 0.0
KEPT['min_tokens_one_row_too_many'] = 'apply_min_tokens_', 'equals_reference', dict(
    logits=torch.tensor([[0.0, 0.0], [0.0, 0.0]]),
    cu_rows=torch.tensor([0, 2]),
    num_generated=torch.tensor([0]),
    min_tokens=torch.tensor([0]),
    stop_ids=torch.tensor([[0]]),
)

# Stop ids are banned even when nothing else is left.
# -> logits[0, 0] is -inf, but the reference gives 0.0
KEPT['finished_grammar_cannot_end'] = 'apply_min_tokens_', 'equals_reference', dict(
    logits=torch.tensor([[0.0]]),
    cu_rows=torch.tensor([0, 1]),
    num_generated=torch.tensor([4294967295]),
    min_tokens=torch.tensor([4294967296]),
    stop_ids=torch.tensor([[-1, 2, 0]]),
)

# Each row sees the drafts of the row before.
# -> logits[1, 0] is 0.0, but a step with no drafts gives -inf
KEPT['bad_words_one_draft_late'] = 'apply_bad_words_', 'row_equals_plain_step', dict(
    logits=torch.tensor([[0.0], [0.0], [0.0]]),
    cu_rows=torch.tensor([0, 3]),
    tokens=torch.tensor([[0]]),
    lengths=torch.tensor([1]),
    prompt_lengths=torch.tensor([0]),
    drafts=torch.tensor([[0, 0]]),
    word_tokens=torch.tensor([[0, 0, 0, 0]]),
    word_offsets=torch.tensor([[0, 2]]),
)

# A bad word may begin in the prompt.
# -> logits[0, 0] is -inf, but the reference gives 0.0
KEPT['bad_word_begins_in_prompt'] = 'apply_bad_words_', 'equals_reference', dict(
    logits=torch.tensor([[0.0]]),
    cu_rows=torch.tensor([0, 1]),
    tokens=torch.tensor([[0]]),
    lengths=torch.tensor([1]),
    prompt_lengths=torch.tensor([1]),
    drafts=torch.tensor([[0]]),
    word_tokens=torch.tensor([[0, 0, 0, 0]]),
    word_offsets=torch.tensor([[0, 2]]),
)

# Every row is penalised for the history alone.
# -> logits[1, 0] is 0.0, but the reference gives -1.0
KEPT['penalties_ignore_drafts'] = 'apply_penalties_', 'equals_reference', dict(
    logits=torch.tensor([[0.0], [0.0]]),
    cu_rows=torch.tensor([0, 2]),
    tokens=torch.tensor([[0]]),
    lengths=torch.tensor([1]),
    prompt_lengths=torch.tensor([1]),
    drafts=torch.tensor([[0]]),
    frequency=torch.tensor([1.0]),
)

# Frequency and presence count the prompt too.
# -> logits[0, 0] is -0.25, but the reference gives 0.0
KEPT['frequency_counts_prompt'] = 'apply_penalties_', 'equals_reference', dict(
    logits=torch.tensor([[0.0]]),
    cu_rows=torch.tensor([0, 1]),
    tokens=torch.tensor([[0]]),
    lengths=torch.tensor([1]),
    prompt_lengths=torch.tensor([1]),
    drafts=torch.tensor([[0]]),
    presence=torch.tensor([0.25]),
)

# Every row of a request gets its first row's mask.
# -> logits[1, 0] is 0.0, but a step with no drafts gives -inf
KEPT['grammar_decided_once'] = 'apply_grammar_bitmask_', 'row_equals_plain_step', dict(
    logits=torch.tensor([[0.0], [0.0]]),
    cu_rows=torch.tensor([0, 2]),
    bitmask=torch.tensor([[32768], [1073741824], [-1], [0]], dtype=torch.int32),
    mask_starts=torch.tensor([2]),
)

# Min-p is applied after top-p, not before.
# -> logits[0, 3] is 3000.768798828125, but the reference gives -inf
KEPT['min_p_after_top_p'] = 'apply_top_k_top_p_', 'equals_reference', dict(
    logits=torch.tensor([[2995.4531, 3000.8445, 2999.3774, 3000.7688], [-0.9258235, -2.3247879, -5.173917, 2.5144649], [-inf, -inf, -inf, -inf]]),
    cu_rows=torch.tensor([0, 3]),
    temperature=torch.tensor([2.0]),
    top_p=torch.tensor([0.40939]),
    min_p=torch.tensor([0.48031643]),
)

# Only a request's last row gets its bias.
# -> logits[0, 0] is 0.0, but the reference gives 1.0
KEPT['bias_skips_draft_rows'] = 'apply_logit_bias_', 'equals_reference', dict(
    logits=torch.tensor([[0.0], [0.0]]),
    cu_rows=torch.tensor([0, 2]),
    token_ids=torch.tensor([[0]]),
    bias=torch.tensor([[1.0]]),
)

# The acceptance uniform is always 0.
# -> request 0 gets {'new_tokens': [0, 0, 0], 'num_new': 3, 'status': 0}, but the reference gives {'new_tokens': [1, -1, -1], 'num_new': 1, 'status': 0}, beyond rounding
KEPT['uniform_fixed_at_zero'] = 'verify_drafts', 'equals_reference', dict(
    logits=torch.tensor([[0.0, 0.0, 0.0, 0.0], [0.0, 0.0, 0.0, 0.0], [0.0, 0.0, 0.0, 0.0]]),
    cu_rows=torch.tensor([0, 3]),
    drafts=torch.tensor([[0, 0]]),
    temperature=torch.tensor([1.0]),
    seeds=torch.tensor([0]),
    seq_lens=torch.tensor([0]),
    draft_logits=torch.tensor([[[0.0, -inf, -inf, -inf], [7.0, -3.0, -4.0, 7.0]]]),
)

# All drafts of a request are tested with one uniform. The first token's distribution stays right.
# -> request 0 gets {'new_tokens': [1, 3, -1], 'num_new': 2, 'status': 0}, but the reference gives {'new_tokens': [1, 0, 3], 'num_new': 3, 'status': 0}, beyond rounding
KEPT['one_uniform_for_all_drafts'] = 'verify_drafts', 'equals_reference', dict(
    logits=torch.tensor([[-1.0, 6.0, 5.0, -2.0], [1.0, 1.0, 1.0, 1.0], [-inf, -inf, -inf, 9.0]]),
    cu_rows=torch.tensor([0, 3]),
    drafts=torch.tensor([[1, 0]]),
    temperature=torch.tensor([0.05]),
    seeds=torch.tensor([82]),
    seq_lens=torch.tensor([0]),
    draft_logits=torch.tensor([[[-inf, 0.0, -inf, -inf], [0.0, -inf, -inf, -inf]]]),
)

# After a rejection the token is drawn from p, not from the residual.
# -> request 0 gets {'new_tokens': [0, 0, -1, -1, -1, -1], 'num_new': 2, 'status': 0}, but the reference gives {'new_tokens': [0, 1, -1, -1, -1, -1], 'num_new': 2, 'status': 0}, beyond rounding
KEPT['recovery_from_target'] = 'verify_drafts', 'equals_reference', dict(
    logits=torch.tensor([[10.0, -inf, -inf, -inf, -inf, 1.0], [2.0, 2.0, 1.0, -1.0, 1.0, -1.0], [1.0, 1.0, -1.0, -2.0, -2.0, -1.0], [-2.0, 0.0, 2.0, 0.0, -2.0, -1.0], [9.0, -inf, 1.0, -inf, 0.0, 0.0], [-inf, 1.0, -inf, -inf, -inf, -12.0]]),
    cu_rows=torch.tensor([0, 6]),
    drafts=torch.tensor([[0, 0, 5, 0, 0]]),
    temperature=torch.tensor([1.0]),
    seeds=torch.tensor([-8852837605480240123]),
    seq_lens=torch.tensor([0]),
    draft_logits=torch.tensor([[[-1.0, -inf, -inf, -inf, -inf, -inf], [5.0, 3.0, 1.0, -1.0, 2.0, 0.0], [nan, 0.0, 0.0, 0.0, 0.0, 8.0], [-2.0, 0.0, 3.0, 0.0, -4.0, -2.0], [9.0, -inf, 1.0, -inf, 0.0, 0.0]]]),
)

# The residual is normalised by a softmax.
# -> request 0 gets {'new_tokens': [1, -1, -1], 'num_new': 1, 'status': 0}, but the reference gives {'new_tokens': [0, -1, -1], 'num_new': 1, 'status': 0}, beyond rounding
KEPT['residual_through_softmax'] = 'verify_drafts', 'equals_reference', dict(
    logits=torch.tensor([[0.0, -2.0, -1.0], [3003.0, 3001.0, 2997.0], [0.0, 0.0, 1.0]]),
    cu_rows=torch.tensor([0, 3]),
    drafts=torch.tensor([[2, 0]]),
    temperature=torch.tensor([0.05]),
    seeds=torch.tensor([-8303356596340538814]),
    seq_lens=torch.tensor([94]),
    draft_logits=torch.tensor([[[-inf, -inf, 0.0], [0.0, -inf, -inf]]]),
)

# A block of 256 tokens is chosen by its largest probability, not by its sum.
# -> request 0 gets {'new_tokens': [127, -1], 'num_new': 1, 'status': 0}, but the reference gives {'new_tokens': [624, -1], 'num_new': 1, 'status': 0}, beyond rounding
KEPT['blocks_weighed_by_maximum'] = 'verify_drafts', 'equals_reference', dict(
    logits=torch.tensor([[-inf] * 127 + [2.0] + [-inf] * 496 + [1.0] + [-inf] * 34 + [0.0] + [-inf] * 364]),
    cu_rows=torch.tensor([0, 1]),
    drafts=torch.tensor([[0]]),
    temperature=torch.tensor([40.0]),
    seeds=torch.tensor([1951945440]),
    seq_lens=torch.tensor([0]),
)

# After a block's accepted drafts the token is drawn from max(p - q, 0), without their weight.
# -> request 0 gets {'new_tokens': [15, 24, 12, -1, -1, -1], 'num_new': 3, 'status': 0}, but the reference gives {'new_tokens': [15, 24, 25, -1, -1, -1], 'num_new': 3, 'status': 0}, beyond rounding
KEPT['block_recovers_from_plain_residual'] = 'verify_drafts', 'equals_reference', dict(
    logits=torch.tensor([[0.0] * 31, [0.0] * 31, [0.0] * 31, [0.0] * 31, [0.0] * 31, [0.0] * 31]),
    cu_rows=torch.tensor([0, 6]),
    drafts=torch.tensor([[15, 24, 30, 30, 4294967312]]),
    temperature=torch.tensor([1.0]),
    seeds=torch.tensor([6306286855103959019]),
    seq_lens=torch.tensor([0]),
    draft_logits=torch.tensor([[[2.0, -0.4, 0.4, -inf, -inf, 0.2, -1.1, 2.4, -1.0, -inf, 1.9, 1.7, 0.4, -inf, -inf, 4.4, -0.7, 0.8, -inf, -inf, 0.6, -0.8, -inf, -inf, -inf, -inf, -inf, 2.8, 0.4, -inf, -0.0], [1.6, -inf, -inf, -inf, -inf, -inf, -inf, 0.3, 0.4, 1.9, -0.9, 0.5, -0.1, -0.4, -0.8, 0.3, -1.6, -0.4, -1.2, -0.1, 0.0, 1.2, -1.6, -0.7, -2.0, 0.1, -1.7, -1.8, 1.9, -1.0, 1.0], [0.5, -0.9, -1.4, 0.0, -1.6, -1.4, -0.0, 2.0, 1.6, 0.2, -1.8, -1.0, 1.3, 2.2, 1.3, 0.8, -0.0, 0.5, -0.6, -0.2, -0.0, 0.6, 1.6, 2.1, -0.2, -1.7, -2.4, -2.3, -0.3, -0.1, 7.0], [-0.2, -0.7, 3.0, -0.2, -1.1, -1.5, 1.3, 0.5, 1.4, -0.4, 1.0, -1.1, -1.6, 0.1, -2.2, 0.0, -4.6, -2.0, -2.5, 1.4, 2.6, 3.1, -0.0, 2.3, -0.8, -2.0, 1.8, -0.4, -2.1, -0.3, 4.0], [-2.7, 1.0, 6.0, 3.4, 1.6, -3.2, 4.4, 0.8, 0.9, -0.1, -2.3, 7.2, 4.5, -0.6, 0.3, 10.1, 4.2, -4.0, -2.0, 7.6, -0.9, -12.3, 4.4, 5.7, 1.3, -6.0, -7.4, -0.2, 5.1, 4.8, 1.5]]]),
    block=True,
)

# A position is tested with the same uniform in every step, which is right only for rejection sampling.
# -> request 0 gets {'new_tokens': [1, 4, 3, 0, -1], 'num_new': 4, 'status': 0}, but the reference gives {'new_tokens': [1, 4, 0, -1, -1], 'num_new': 3, 'status': 0}, beyond rounding
KEPT['block_uniform_keyed_by_position'] = 'verify_drafts', 'equals_reference', dict(
    logits=torch.tensor([[0.0, 2.0, 1.0, 0.0, 1.0], [-inf, -inf, -inf, -inf, 1.0], [0.0, 0.0, 0.0, 0.0, 1.0], [0.0, 0.0, 1.0, -2.0, -2.0], [2.0, 0.0, 0.0, -1.0, 0.0]]),
    cu_rows=torch.tensor([0, 5]),
    drafts=torch.tensor([[1, 4, 3, 2]]),
    temperature=torch.tensor([1.0]),
    seeds=torch.tensor([0]),
    seq_lens=torch.tensor([0]),
    draft_logits=torch.tensor([[[-2.0, 2.0, 1.0, 1.0, 0.0], [-inf, -inf, -inf, -inf, -1.0], [-1.0, 0.0, 0.0, 0.0, 1.0], [0.0, -1.0, 2.0, -3.0, -2.0]]]),
    block=True,
)

# Drafts are judged one by one, although a block is asked for.
# -> request 0 gets {'new_tokens': [1, -1, -1], 'num_new': 1, 'status': 0}, but the reference gives {'new_tokens': [0, 1, 1], 'num_new': 3, 'status': 0}, beyond rounding
KEPT['block_ignored'] = 'verify_drafts', 'equals_reference', dict(
    logits=torch.tensor([[0.0, 0.0], [0.0, 0.0], [0.0, 0.0]]),
    cu_rows=torch.tensor([0, 3]),
    drafts=torch.tensor([[0, 1]]),
    temperature=torch.tensor([0.05]),
    seeds=torch.tensor([-3660236718092363698]),
    seq_lens=torch.tensor([0]),
    draft_logits=torch.tensor([[[0.2, 0.0], [-0.0, -0.3]]]),
    block=True,
)

# The step judges drafts one by one, although a block is asked for.
# -> request 0 gets {'new_tokens': [4, -1, -1, -1, -1, -1], 'num_kept': 1, 'reason': 0, 'stop_index': -1, 'overshoot': 0, 'status': 0, 'path': [0, -1, -1, -1, -1, -1]}, but the reference gives {'new_tokens': [0, 0, 1, -1, -1, -1], 'num_kept': 3, 'reason': 0, 'stop_index': -1, 'overshoot': 0, 'status': 0, 'path': [0, 1, 2, -1, -1, -1]}, beyond rounding
KEPT['block_ignored_by_step'] = 'decode_step_', 'equals_reference', dict(
    logits=torch.tensor([[0.0, 0.0, 0.0, 0.0, 0.0], [0.0, 0.0, 0.0, 0.0, 0.0], [0.0, 0.0, 0.0, 0.0, 0.0], [0.0, 0.0, 0.0, 0.0, 0.0], [0.0, 0.0, 0.0, 0.0, 0.0]]),
    cu_rows=torch.tensor([0, 5]),
    drafts=torch.tensor([[0, 0, -1, 0, 0]]),
    tokens=torch.tensor([[4, 0, 0, 0, 0, 0, 0]]),
    lengths=torch.tensor([2]),
    prompt_lengths=torch.tensor([0]),
    temperature=torch.tensor([2.0]),
    seeds=torch.tensor([0]),
    min_tokens=torch.tensor([0]),
    max_tokens=torch.tensor([12]),
    stop_ids=torch.tensor([[-1]]),
    draft_probs=torch.tensor([[[0.98917747, 0.0025549326, 0.0022240968, 0.0017419865, 0.00430154], [0.027114106, 0.19958003, 0.30343708, 0.17576575, 0.29410303], [0.17722668, 0.0, 0.0, 0.8100431, 0.012730236], [0.9144218, 0.0108317295, 0.045537785, 0.005136064, 0.024072655], [0.0, 0.0, 0.0, 0.0, 0.0]]]),
    block=True,
)

# A block is verified whole, on rows whose masks are not real, and only then cut to `num_acceptable`.
# -> request 0 gets {'new_tokens': [3, 3, -1, -1], 'num_new': 2, 'status': 0}, but the reference gives {'new_tokens': [3, 0, -1, -1], 'num_new': 2, 'status': 0}, beyond rounding
KEPT['block_reads_past_num_acceptable'] = 'verify_drafts', 'equals_reference', dict(
    logits=torch.tensor([[0.0, 0.0, 0.0, 0.0, 0.0], [0.0, 0.0, 0.0, 0.0, 0.0], [0.0, 0.0, 0.0, 0.0, 0.0], [0.0, 0.0, 0.0, 0.0, 0.0]]),
    cu_rows=torch.tensor([0, 4]),
    drafts=torch.tensor([[3, 0, 4]]),
    temperature=torch.tensor([1.0]),
    seeds=torch.tensor([0]),
    seq_lens=torch.tensor([0]),
    num_acceptable=torch.tensor([1]),
    draft_logits=torch.tensor([[[1.0, 1.0, 1.0, 1.0, 1.0], [2.0, 1.0, 0.0, 0.0, 2.0], [-1.0, -1.0, -1.0, -1.0, -1.0]]]),
    block=True,
)

# A draft that the grammar bans is replaced by -1 instead of being rejected.
# -> request 0 gets {'new_tokens': [0, 5, -1], 'num_new': 2, 'status': 0}, but the reference gives {'new_tokens': [0, 3, -1], 'num_new': 2, 'status': 0}, beyond rounding
KEPT['banned_draft_replaced'] = 'verify_drafts', 'equals_reference', dict(
    logits=torch.tensor([[0.0, 0.0, 0.0, 0.0, 0.0, 0.0], [0.0, 0.0, 0.0, 0.0, 0.0, 0.0], [0.0, 0.0, 0.0, 0.0, 0.0, 0.0]]),
    cu_rows=torch.tensor([0, 3]),
    drafts=torch.tensor([[0, 3]]),
    temperature=torch.tensor([40.0]),
    seeds=torch.tensor([410015950]),
    seq_lens=torch.tensor([5]),
    num_acceptable=torch.tensor([1]),
    draft_logits=torch.tensor([[[9.0, -inf, 1.0, 0.0, -inf, 1.0], [-inf, -2999.0, -3001.0, -2998.0, -inf, -inf]]]),
)

# Every request is decoded greedily.
# -> request 0 gets {'new_tokens': [0, -1], 'num_new': 1, 'status': 0}, but the reference gives {'new_tokens': [1, -1], 'num_new': 1, 'status': 0}, beyond rounding
KEPT['sampling_falls_back_to_argmax'] = 'verify_drafts', 'equals_reference', dict(
    logits=torch.tensor([[0.0, 0.0], [0.0, 0.0]]),
    cu_rows=torch.tensor([0, 2]),
    drafts=torch.tensor([[-1]]),
    temperature=torch.tensor([1.0]),
    seeds=torch.tensor([0]),
    seq_lens=torch.tensor([89]),
)

# q is the softmax of the raw draft logits.
# -> request 0 gets {'new_tokens': [0, 2, -1], 'num_new': 2, 'status': 0}, but the reference gives {'new_tokens': [0, 0, -1], 'num_new': 2, 'status': 0}, beyond rounding
KEPT['draft_temperature_forgotten'] = 'verify_drafts', 'draft_logits_equal_probs', dict(
    logits=torch.tensor([[1.0, 0.0, 1.0, -inf], [2.0, -inf, 0.0, -inf], [-1.0, -1.0, -1.0, 0.0]]),
    cu_rows=torch.tensor([0, 3]),
    drafts=torch.tensor([[0, 1]]),
    temperature=torch.tensor([2.0]),
    seeds=torch.tensor([0]),
    seq_lens=torch.tensor([1641037572]),
    draft_logits=torch.tensor([[[1.0, 0.0, 1.0, -inf], [3.0, 1.0, 1.0, -inf]]]),
)

# Logits that are already scaled are divided by the temperature again.
# -> request 0 gets {'new_tokens': [2, -1], 'num_new': 1, 'status': 0}, but the reference gives {'new_tokens': [0, -1], 'num_new': 1, 'status': 1}, beyond rounding
KEPT['temperature_applied_twice'] = 'verify_drafts', 'scaled_equals_unscaled', dict(
    logits=torch.tensor([[285.0, 1.0, 1.0], [-inf, -inf, -inf]]),
    cu_rows=torch.tensor([0, 2]),
    drafts=torch.tensor([[0]]),
    temperature=torch.tensor([40.0]),
    seeds=torch.tensor([0]),
    seq_lens=torch.tensor([0]),
)

# One engine-wide counter stands in for the requests' seeds.
# -> request 1's new_tokens[0] is 1, but the batch of requests [1, 0] gives 0
KEPT['seeds_from_batch_position'] = 'verify_drafts', 'alone_or_in_any_order', dict(
    logits=torch.tensor([[0.0, 0.0], [0.0, 0.0]]),
    cu_rows=torch.tensor([0, 1, 2]),
    drafts=torch.tensor([[0], [0]]),
    temperature=torch.tensor([2.0, 2.0]),
    seeds=torch.tensor([0, 0]),
    seq_lens=torch.tensor([782275478, 782275478]),
)

# The high half of each seed is dropped.
# -> request 0 gets {'new_tokens': [1, -1], 'num_new': 1, 'status': 0}, but the reference gives {'new_tokens': [0, 1], 'num_new': 2, 'status': 0}, beyond rounding
KEPT['seeds_truncated_to_int32'] = 'verify_drafts', 'equals_reference', dict(
    logits=torch.tensor([[0.0, 0.0], [0.0, 0.0]]),
    cu_rows=torch.tensor([0, 2]),
    drafts=torch.tensor([[0]]),
    temperature=torch.tensor([1.0]),
    seeds=torch.tensor([6322674327481805749]),
    seq_lens=torch.tensor([0]),
)

# Every row of a step draws the noise of the step's first position.
# -> token[1] is 0, but a step with no drafts gives 1
KEPT['noise_shared_by_rows'] = 'verify_drafts', 'row_equals_plain_step', dict(
    logits=torch.tensor([[0.0, 0.0], [0.0, 0.0]]),
    cu_rows=torch.tensor([0, 2]),
    drafts=torch.tensor([[0]]),
    temperature=torch.tensor([1.0]),
    seeds=torch.tensor([0]),
    seq_lens=torch.tensor([0]),
)

# The Gumbel's inner logarithm has a fast logarithm's absolute error of 2e-7.
# -> token[0] is 1, but Threefry's noise gives 0
KEPT['logarithm_inexact_near_one'] = 'verify_drafts', 'known_noise', dict(
    seed=0,
    position=910,
)

# The children are the drafter's top tokens, whatever the target's noise.
# -> children[0, 0] is 0, but the reference gives 3
KEPT['children_are_the_likeliest'] = 'sample_drafts', 'equals_reference', dict(
    logits=torch.tensor([[0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0]]),
    cu_rows=torch.tensor([0, 1]),
    depths=torch.tensor([1024]),
    temperature=torch.tensor([2.0]),
    seeds=torch.tensor([0]),
    seq_lens=torch.tensor([0]),
)

# Every node's children get the noise of the step's first position.
# -> children[0, 0] is 5, but the reference gives 3
KEPT['children_raced_at_the_root'] = 'sample_drafts', 'equals_reference', dict(
    logits=torch.tensor([[0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0]]),
    cu_rows=torch.tensor([0, 1]),
    depths=torch.tensor([1024]),
    temperature=torch.tensor([2.0]),
    seeds=torch.tensor([0]),
    seq_lens=torch.tensor([0]),
)

# A draft has the noise with which the target draws the token after it.
# -> children[0, 0] is 3, but the reference gives 4
KEPT['drafted_one_position_late'] = 'sample_drafts', 'equals_reference', dict(
    logits=torch.tensor([[0.0, 0.0, 0.0, 0.0, 0.0]]),
    cu_rows=torch.tensor([0, 1]),
    depths=torch.tensor([5]),
    temperature=torch.tensor([2.0]),
    seeds=torch.tensor([-1249591342977057473]),
    seq_lens=torch.tensor([0]),
    with_distribution=True,
)

# A draft has the noise with which the target drew the token before it.
# -> children[0, 0] is 2, but the reference gives 0
KEPT['drafted_one_position_early'] = 'sample_drafts', 'equals_reference', dict(
    logits=torch.tensor([[0.0, 0.0, 0.0]]),
    cu_rows=torch.tensor([0, 1]),
    depths=torch.tensor([5]),
    temperature=torch.tensor([2.0]),
    seeds=torch.tensor([0]),
    seq_lens=torch.tensor([0]),
    with_distribution=True,
)

# All drafts of a step have the same noise.
# -> children[0, 0] is 2, but the reference gives 0
KEPT['drafted_at_one_position'] = 'sample_drafts', 'equals_reference', dict(
    logits=torch.tensor([[0.0, 0.0, 0.0]]),
    cu_rows=torch.tensor([0, 1]),
    depths=torch.tensor([5]),
    temperature=torch.tensor([2.0]),
    seeds=torch.tensor([0]),
    seq_lens=torch.tensor([0]),
    with_distribution=True,
)

# The drafter has a seed of its own, but a position that is drafted again gets the noise that it had.
# -> children[0, 0] is 2, but the reference gives 0
KEPT['drafter_keyed_by_position'] = 'sample_drafts', 'equals_reference', dict(
    logits=torch.tensor([[-2999.0, -3002.0, -2996.0]]),
    cu_rows=torch.tensor([0, 1]),
    depths=torch.tensor([5]),
    temperature=torch.tensor([2.0]),
    seeds=torch.tensor([0]),
    seq_lens=torch.tensor([0]),
    with_distribution=True,
)

# A draft with a chance below a quarter is withheld.
# -> children[0, 0] is -1, but the reference gives 2
KEPT['unlikely_draft_dropped'] = 'sample_drafts', 'equals_reference', dict(
    logits=torch.tensor([[0.0, 2.0, -1.0, 0.0]]),
    cu_rows=torch.tensor([0, 1]),
    depths=torch.tensor([1]),
    temperature=torch.tensor([1.0]),
    seeds=torch.tensor([-37755203812605491]),
    seq_lens=torch.tensor([0]),
)

# Drafts are truncated to 32 bits.
# -> request 0 gets {'new_tokens': [0, 0], 'num_new': 2, 'status': 0}, but the reference gives {'new_tokens': [0, -1], 'num_new': 1, 'status': 0}, beyond rounding
KEPT['drafts_truncated_to_int32'] = 'verify_drafts', 'equals_reference', dict(
    logits=torch.tensor([[0.0], [0.0]]),
    cu_rows=torch.tensor([0, 2]),
    drafts=torch.tensor([[4294967296]]),
    temperature=torch.tensor([1.0]),
    seeds=torch.tensor([0]),
    seq_lens=torch.tensor([0]),
)

# `top_k` is truncated to 32 bits.
# -> logits[0, 1] is -inf, but the reference gives -3002.0
KEPT['top_k_truncated_to_int32'] = 'apply_top_k_top_p_', 'equals_reference', dict(
    logits=torch.tensor([[-2999.0, -3002.0, -3001.0, -3002.0, -3000.0]]),
    cu_rows=torch.tensor([0, 1]),
    temperature=torch.tensor([1.0]),
    top_k=torch.tensor([1099511627778]),
)

# Tokens after the last full tile of 1024 are never read.
# -> request 0 gets {'new_tokens': [211, -1], 'num_new': 1, 'status': 0}, but the reference gives {'new_tokens': [-1, -1], 'num_new': 0, 'status': 2}, beyond rounding
KEPT['last_partial_tile_dropped'] = 'verify_drafts', 'equals_reference', dict(
    logits=torch.tensor([[-3000.0, -3000.0, -3001.0, -2999.0, -2997.0, -3000.0, -2999.0, -2999.0, -2997.0, -3001.0, -2999.0, -2997.0, -3004.0, -2999.0, -2998.0, -2999.0, -2995.0, -3003.0, -2999.0, -2997.0, -2999.0, -2999.0, -2999.0, -3000.0, -2997.0, -3000.0, -2997.0, -3002.0, -3001.0, -3002.0, -2999.0, -3001.0, -2995.0, -3002.0, -3000.0, -2996.0, -2998.0, -2996.0, -2998.0, -2997.0, -2998.0, -3000.0, -2996.0, -3001.0, -2999.0, -3001.0, -2999.0, -2999.0, -3000.0, -2997.0, -2999.0, -3000.0, -2998.0, -3005.0, -3000.0, -3000.0, -2998.0, -3002.0, -3003.0, -3000.0, -3000.0, -2996.0, -2997.0, -3001.0, -2998.0, -3003.0, -3001.0, -2997.0, -2999.0, -3005.0, -3003.0, -3003.0, -3000.0, -3000.0, -3000.0, -3002.0, -3001.0, -2998.0, -2999.0, -2996.0, -3001.0, -2999.0, -2999.0, -3001.0, -2998.0, -2999.0, -2998.0, -3000.0, -2999.0, -3000.0, -2998.0, -3002.0, -3001.0, -3000.0, -2998.0, -2999.0, -2999.0, -3000.0, -2999.0, -2998.0, -3000.0, -2998.0, -2999.0, -3001.0, -3001.0, -2998.0, -2998.0, -3002.0, -2998.0, -2998.0, -3001.0, -2997.0, -3000.0, -3000.0, -3002.0, -2999.0, -3000.0, -3003.0, -3003.0, -2999.0, -2998.0, -3000.0, -2996.0, -2999.0, -3002.0, -3001.0, -2999.0, -3000.0, -3002.0, -3000.0, -3002.0, -3003.0, -3001.0, -3002.0, -3003.0, -3000.0, -3003.0, -3002.0, -3005.0, -2998.0, -3001.0, -2997.0, -2996.0, -3001.0, -3002.0, -2997.0, -3002.0, -3002.0, -3002.0, -3000.0, -2999.0, -2998.0, -3001.0, -3000.0, -2999.0, -3001.0, -3000.0, -2999.0, -2996.0, -3002.0, -2998.0, -3002.0, -3001.0, -2998.0, -2997.0, -3002.0, -3002.0, -3001.0, -2995.0, -2998.0, -3003.0, -3000.0, -2999.0, -2998.0, -2999.0, -2996.0, -3004.0, -3000.0, -3004.0, -2999.0, -2999.0, -3000.0, -2999.0, -3001.0, -2999.0, -2996.0, -3000.0, -2999.0, -3005.0, -3000.0, -3004.0, -2999.0, -2999.0, -3000.0, -2997.0, -3002.0, -3004.0, -3001.0, -2997.0, -2999.0, -3000.0, -3003.0, -2996.0, -3000.0, -2999.0, -2997.0, -3004.0, -2997.0, -3000.0, -2998.0, -2997.0, -2994.0, -2997.0, -3000.0, -2999.0, -3000.0, -3003.0, -2998.0, -3001.0, -2998.0, -3001.0, -3001.0, -3000.0, -3001.0, -2999.0, -2997.0, -3001.0, -3000.0, -3002.0, -2997.0, -2996.0, -3000.0, -2997.0, -3001.0, -3001.0, -3000.0, -3001.0, -2999.0, -3000.0, -2998.0, -3000.0, -3002.0, -3005.0, -2999.0, -3002.0, -3001.0, -3002.0, -3002.0, -3003.0, -2998.0, -3001.0, -3002.0, -3004.0, -2998.0, -2998.0, -3000.0, -3000.0, -2997.0, -2998.0, -2997.0, -2999.0, -3001.0, -3001.0, -3002.0, -3002.0, -3003.0, -3001.0, -2999.0, -3000.0, -3004.0, -3000.0, -3000.0, -3002.0, -2999.0, -3002.0, -3002.0, -3000.0, -3002.0, -3000.0, -3005.0, -3000.0, -2994.0, -3000.0, -2999.0, -3002.0, -2999.0, -3001.0, -2998.0, -3000.0, -3002.0, -3000.0, -2999.0, -3000.0, -2998.0, -2998.0, -3002.0, -2999.0, -3001.0, -3001.0, -2998.0, -2999.0, -2999.0, -2998.0, -3000.0, -3000.0, -3003.0, -3000.0, -2999.0, -3001.0, -3001.0, -3003.0, -3001.0, -2997.0, -3003.0, -3003.0, -3000.0, -2999.0, -2999.0, -2999.0, -2999.0, -3003.0, -2996.0, -3002.0, -2999.0, -3002.0, -2998.0, -2999.0, -3001.0, -3002.0, -2999.0, -2999.0, -3001.0, -2998.0, -3000.0, -3001.0, -2998.0, -3001.0, -2999.0, -3002.0, -2997.0, -3001.0, -3000.0, -3003.0, -3000.0, -2999.0, -2996.0, -3004.0, -3001.0, -2999.0, -3000.0, -3000.0, -2999.0, -3000.0, -3001.0, -2999.0, -2995.0, -2997.0, -3001.0, -2998.0, -3001.0, -3000.0, -3001.0, -2997.0, -3002.0, -2998.0, -3000.0, -3001.0, -3002.0, -3000.0, -2997.0, -3001.0, -3000.0, -2999.0, -3000.0, -3002.0, -3001.0, -3001.0, -3003.0, -2998.0, -2999.0, -3005.0, -3001.0, -2998.0, -3001.0, -3002.0, -3000.0, -2996.0, -2999.0, -2997.0, -3000.0, -3003.0, -3000.0, -3002.0, -2998.0, -3000.0, -2998.0, -3001.0, -2999.0, -2996.0, -2998.0, -3001.0, -2999.0, -3004.0, -2998.0, -2998.0, -3001.0, -3003.0, -2998.0, -3000.0, -3000.0, -3003.0, -2999.0, -2995.0, -2999.0, -2997.0, -3001.0, -2999.0, -3001.0, -2997.0, -2999.0, -3000.0, -3000.0, -3002.0, -2999.0, -3002.0, -2996.0, -3000.0, -2999.0, -2998.0, -3001.0, -3000.0, -3000.0, -3000.0, -2999.0, -3000.0, -3002.0, -3001.0, -2998.0, -3001.0, -2999.0, -3000.0, -3001.0, -2995.0, -3002.0, -3001.0, -3000.0, -3001.0, -2998.0, -2997.0, -3003.0, -3004.0, -3001.0, -3001.0, -3000.0, -2999.0, -3001.0, -3000.0, -3001.0, -3000.0, -3001.0, -2998.0, -3002.0, -3000.0, -3000.0, -2997.0, -2996.0, -3000.0, -3001.0, -2999.0, -3000.0, -3002.0, -3001.0, -3000.0, -2998.0, -3001.0, -2999.0, -3003.0, -2998.0, -2999.0, -2996.0, -2996.0, -2997.0, -2997.0, -3001.0, -2997.0, -3003.0, -3001.0, -3000.0, -3004.0, -3000.0, -3000.0, -2999.0, -3002.0, -2998.0, -3000.0, -3001.0, -3003.0, -2999.0, -3001.0, -3003.0, -2997.0, -3000.0, -2997.0, -3004.0, -2996.0, -3002.0, -2999.0, -2998.0, -3001.0, -3000.0, -2999.0, -3000.0, -3000.0, -3001.0, -3001.0, -2998.0, -3004.0, -3001.0, -3000.0, -3000.0, -3000.0, -2997.0, -3000.0, -3002.0, -3000.0, -3005.0, -3003.0, -3004.0, -3002.0, -2999.0, -2996.0, -3002.0, -2997.0, -3000.0, -3003.0, -3003.0, -2999.0, -3001.0, -2998.0, -3002.0, -2997.0, -3005.0, -2999.0, -2999.0, -3002.0, -3001.0, -2998.0, -2999.0, -2999.0, -2999.0, -3005.0, -3003.0, -2999.0, -2999.0, -2997.0, -3002.0, -2997.0, -3002.0, -3000.0, -3000.0, -3001.0, -3001.0, -3003.0, -3002.0, -3001.0, -3000.0, -3000.0, -2999.0, -3003.0, -3001.0, -2999.0, -2996.0, -3002.0, -2998.0, -3000.0, -2997.0, -3002.0, -2997.0, -3000.0, -3000.0, -3002.0, -3000.0, -2998.0, -3002.0, -2999.0, -3002.0, -3001.0, -2996.0, -3000.0, -2997.0, -2996.0, -2996.0, -2999.0, -3001.0, -3000.0, -2996.0, -3001.0, -3001.0, -3001.0, -3001.0, -2998.0, -3000.0, -2998.0, -3000.0, -3000.0, -3001.0, -3000.0, -2997.0, -3001.0, -2999.0, -3003.0, -3001.0, -2998.0, -2996.0, -3001.0, -2998.0, -3004.0, -3003.0, -3000.0, -3003.0, -3000.0, -3001.0, -3000.0, -3002.0, -3003.0, -2998.0, -3001.0, -3002.0, -2998.0, -3000.0, -3003.0, -3001.0, -3003.0, -3002.0, -2996.0, -2997.0, -2999.0, -2999.0, -3000.0, -3001.0, -3000.0, -2999.0, -3000.0, -3000.0, -3002.0, -2999.0, -2999.0, -3001.0, -3002.0, -2997.0, -3000.0, -3001.0, -3002.0, -2999.0, -3002.0, -3000.0, -2997.0, -3001.0, -2999.0, -3000.0, -2999.0, -2999.0, -3001.0, -2999.0, -2999.0, -3000.0, -2997.0, -3002.0, -2997.0, -3002.0, -3000.0, -3001.0, -2998.0, -3003.0, -3004.0, -2999.0, -2999.0, -2999.0, -3001.0, -2999.0, -3000.0, -3004.0, -3000.0, -2999.0, -2996.0, -2999.0, -2997.0, -3001.0, -3000.0, -3001.0, -3001.0, -3000.0, -3000.0, -2998.0, -3001.0, -2996.0, -2999.0, -2998.0, -3000.0, -2999.0, -2997.0, -2998.0, -3001.0, -3002.0, -3001.0, -3001.0, -2997.0, -2999.0, -3001.0, -2996.0, -2997.0, -3000.0, -3000.0, -3001.0, -2996.0, -3004.0, -3001.0, -3000.0, -2999.0, -3000.0, -2999.0, -3003.0, -3001.0, -3003.0, -2995.0, -2999.0, -3002.0, -3000.0, -3000.0, -3002.0, -3000.0, -3001.0, -3003.0, -3000.0, -3002.0, -3001.0, -3001.0, -3000.0, -3003.0, -2996.0, -2998.0, -3000.0, -2997.0, -3001.0, -3001.0, -3000.0, -3002.0, -2997.0, -3001.0, -3000.0, -2999.0, -2999.0, -2997.0, -3000.0, -3000.0, -2999.0, -2999.0, -2998.0, -2998.0, -3001.0, -2998.0, -3000.0, -2999.0, -2999.0, -2996.0, -2998.0, -3002.0, -3000.0, -3001.0, -2999.0, -3000.0, -3000.0, -3002.0, -2997.0, -3003.0, -2997.0, -3000.0, -3001.0, -2999.0, -3004.0, -2997.0, -3000.0, -3003.0, -3000.0, -3000.0, -3001.0, -2996.0, -3001.0, -2997.0, -2999.0, -3002.0, -2998.0, -3001.0, -3001.0, -2999.0, -3000.0, -3000.0, -2998.0, -2999.0, -3005.0, -3003.0, -3000.0, -3002.0, -3002.0, -2999.0, -3000.0, -2999.0, -2999.0, -3001.0, -2998.0, -3002.0, -3003.0, -2997.0, -3004.0, -3000.0, -2999.0, -3000.0, -2999.0, -3002.0, -3001.0, -3003.0, -2998.0, -3001.0, -3000.0, -2998.0, -3002.0, -3002.0, -2999.0, -3000.0, -2995.0, -2997.0, -3004.0, -2999.0, -3000.0, -3002.0, -2999.0, -3003.0, -2999.0, -2999.0, -3002.0, -3000.0, -2998.0, -2999.0, -3000.0, -3000.0, -3000.0, -3000.0, -3000.0, -3000.0, -2999.0, -2994.0, -3002.0, -3002.0, -3003.0, -2999.0, -2997.0, -3001.0, -3002.0, -3001.0, -2999.0, -2999.0, -3002.0, -2999.0, -2999.0, -2999.0, -3001.0, -3004.0, -3000.0, -3001.0, -3000.0, -2999.0, -3000.0, -3002.0, -3001.0, -3004.0, -2999.0, -3000.0, -2999.0, -3000.0, -2997.0, -3000.0, -2997.0, -2994.0, -2999.0, -2999.0, -3000.0, -3001.0, -2996.0, -3002.0, -3001.0, -3002.0, -2998.0, -2997.0, -2994.0, -2997.0, -2999.0, -2997.0, -3000.0, -3004.0, -3005.0, -2999.0, -2999.0, -3004.0, -3001.0, -3001.0, -3001.0, -2998.0, -2997.0, -2999.0, -3001.0, -3003.0, -3006.0, -2997.0, -3001.0, -3001.0, -3000.0, -2999.0, -2999.0, -3001.0, -3002.0, -3000.0, -2999.0, -2997.0, -2998.0, -2999.0, -3003.0, -3001.0, -2996.0, -3000.0, -3001.0, -3000.0, -2999.0, -3000.0, -3001.0, -3000.0, -3002.0, -2999.0, -2998.0, -3001.0, -3000.0, -2998.0, -2995.0, -3001.0, -3000.0, -3005.0, -2997.0, -3000.0, -2998.0, -2996.0, -2997.0, -3001.0, -2999.0, -2998.0, -3003.0, -3001.0, -3000.0, -2999.0, -2997.0, -3001.0, -2996.0, -3000.0, -3002.0, -3002.0, -3002.0, -2998.0, -3000.0, -2999.0, -3002.0, -2999.0, -2999.0, -2996.0, -2999.0, -3003.0, -3004.0, -2999.0, -3002.0, -3001.0, -3003.0, -3000.0, -3000.0, -2997.0, -2999.0, -3000.0, -3000.0, -3000.0, -3000.0, -2999.0, -3001.0, -2998.0, -3000.0, -3003.0, -2998.0, -2998.0, -3000.0, -2999.0, -3001.0, -3004.0, -3000.0, -3002.0, -2998.0, -3001.0, -3001.0, -2999.0, -3001.0, -3001.0, -3003.0, -3002.0, -2998.0, -3001.0, -3000.0, -2999.0, -2998.0, -3000.0, -3001.0, -2999.0, -3001.0, -2998.0, -2999.0, -2999.0, -2998.0, -3000.0, -3001.0, -3005.0, -2999.0, nan]]),
    cu_rows=torch.tensor([0, 1]),
    drafts=torch.tensor([[0]]),
    temperature=torch.tensor([0.0]),
    seeds=torch.tensor([0]),
    seq_lens=torch.tensor([0]),
)

# A vector store runs one lane past the end of a row.
# -> memory outside the view logits was written
KEPT['store_past_row_end'] = 'apply_grammar_bitmask_', 'inputs_unchanged', dict(
    logits=testing.strided(torch.tensor([[0.6943264]]), (2, 1), 3),
    cu_rows=torch.tensor([0, 1]),
    bitmask=testing.strided(torch.tensor([[-1], [-1928644579]], dtype=torch.int32), (2, 2), 0),
    mask_starts=torch.tensor([1]),
)

# The first token of each later tile of 256 is not loaded.
# -> drafts[0, 0] is 512, but the reference gives 257
KEPT['first_token_of_tile_missed'] = 'ngram_propose', 'equals_reference', dict(
    tokens=torch.tensor([[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31, 32, 33, 34, 35, 36, 37, 38, 39, 40, 41, 42, 43, 44, 45, 46, 47, 48, 49, 50, 51, 52, 53, 54, 55, 56, 57, 58, 59, 60, 61, 62, 63, 64, 65, 66, 67, 68, 69, 70, 71, 72, 73, 74, 75, 76, 77, 78, 79, 80, 81, 82, 83, 84, 85, 86, 87, 88, 89, 90, 91, 92, 93, 94, 95, 96, 97, 98, 99, 100, 101, 102, 103, 104, 105, 106, 107, 108, 109, 110, 111, 112, 113, 114, 115, 116, 117, 118, 119, 120, 121, 122, 123, 124, 125, 126, 127, 128, 129, 130, 131, 132, 133, 134, 135, 136, 137, 138, 139, 140, 141, 142, 143, 144, 145, 146, 147, 148, 149, 150, 151, 152, 153, 154, 155, 156, 157, 158, 159, 160, 161, 162, 163, 164, 165, 166, 167, 168, 169, 170, 171, 172, 173, 174, 175, 176, 177, 178, 179, 180, 181, 182, 183, 184, 185, 186, 187, 188, 189, 190, 191, 192, 193, 194, 195, 196, 197, 198, 199, 200, 201, 202, 203, 204, 205, 206, 207, 208, 209, 210, 211, 212, 213, 214, 215, 216, 217, 218, 219, 220, 221, 222, 223, 224, 225, 226, 227, 228, 229, 230, 231, 232, 233, 234, 235, 236, 237, 238, 239, 240, 241, 242, 243, 244, 245, 246, 247, 248, 249, 250, 251, 252, 253, 254, 255, 512, 257, 258, 259, 260, 261, 262, 263, 264, 265, 266, 267, 268, 269, 270, 271, 272, 273, 274, 275, 276, 277, 278, 279, 280, 281, 282, 283, 284, 285, 286, 287, 288, 289, 290, 291, 292, 293, 294, 295, 296, 297, 298, 299, 300, 301, 302, 303, 304, 305, 306, 307, 308, 309, 310, 311, 312, 313, 314, 315, 316, 317, 318, 319, 320, 321, 322, 323, 324, 325, 326, 327, 328, 329, 330, 331, 332, 333, 334, 335, 336, 337, 338, 339, 340, 341, 342, 343, 344, 345, 346, 347, 348, 349, 350, 351, 352, 353, 354, 355, 356, 357, 358, 359, 360, 361, 362, 363, 364, 365, 366, 367, 368, 369, 370, 371, 372, 373, 374, 375, 376, 377, 378, 379, 380, 381, 382, 383, 384, 385, 386, 387, 388, 389, 390, 391, 392, 393, 394, 395, 396, 397, 398, 399, 400, 401, 402, 403, 404, 405, 406, 407, 408, 409, 410, 411, 412, 413, 414, 415, 416, 417, 418, 419, 420, 421, 422, 423, 424, 425, 426, 427, 428, 429, 430, 431, 432, 433, 434, 435, 436, 437, 438, 439, 440, 441, 442, 443, 444, 445, 446, 447, 448, 449, 450, 451, 452, 453, 454, 455, 456, 457, 458, 459, 460, 461, 462, 463, 464, 465, 466, 467, 468, 469, 470, 471, 472, 473, 474, 475, 476, 477, 478, 479, 480, 481, 482, 483, 484, 485, 486, 487, 488, 489, 490, 491, 492, 493, 494, 495, 496, 497, 498, 499, 500, 501, 502, 503, 504, 505, 506, 507, 508, 509, 510, 512, 512]]),
    lengths=torch.tensor([513]),
    min_n=1,
    max_n=1,
    k=1,
)

# A long row is split evenly between threads, and the remainder goes to none.
# -> logits[0, 16382] is -inf, but a run on 2 threads, not one, gives 0.0
KEPT['remainder_of_threads_dropped'] = 'apply_allowed_tokens_', 'any_thread_count', dict(
    logits=torch.tensor([[0.0] * 16383]),
    cu_rows=torch.tensor([0, 1]),
    token_ids=torch.tensor([[0]]),
)

# Only the low 16 bits of each token are kept.
# -> drafts[0, 0] is 0, but the reference gives 2147352576
KEPT['tokens_compared_in_16_bits'] = 'ngram_propose', 'equals_reference', dict(
    tokens=torch.tensor([[2147352576, 2147352577, 2147352576, 2147352577]]),
    lengths=torch.tensor([4]),
    min_n=1,
    max_n=1,
    k=1,
)

# `top_p` is rounded to bf16.
# -> logits[0, 0] is -inf, but the reference gives -0.5941011905670166
KEPT['top_p_in_bfloat16'] = 'apply_top_k_top_p_', 'equals_reference', dict(
    logits=torch.tensor([[-0.5941012, -0.95867944, 1.7544996], [1.0, -inf, -inf]]),
    cu_rows=torch.tensor([0, 2]),
    temperature=torch.tensor([0.7]),
    top_k=torch.tensor([2]),
    top_p=torch.tensor([0.9664661]),
)

# Half-precision logits are rounded after the repetition penalty and again at the end.
# -> logits[0, 0] is -0.546875, but the reference gives -0.55078125
KEPT['penalties_rounded_twice'] = 'apply_penalties_', 'equals_reference', dict(
    logits=torch.tensor([[0.5859], [1.0], [-1.078], [0.0]], dtype=torch.bfloat16),
    cu_rows=torch.tensor([0, 4]),
    tokens=torch.tensor([[0]]),
    lengths=torch.tensor([1]),
    prompt_lengths=torch.tensor([0]),
    drafts=torch.tensor([[0, -2, 0, 0, 0]]),
    repetition=torch.tensor([1.3]),
    frequency=torch.tensor([1.0]),
)

# The row's maximum is added to the normaliser before it is subtracted from the logit.
# -> token_logprobs[0, 0] is -3.46240234375, but the reference gives -3.462387800216675
KEPT['normaliser_loses_digits'] = 'token_logprobs', 'equals_reference', dict(
    logits=torch.tensor([[-2998.8, -3002.2, -2995.6, -3001.2, -3000.6, -3002.6, -2997.0]]),
    cu_rows=torch.tensor([0, 1]),
    token_ids=torch.tensor([[0]]),
    top_n=1,
)

# Greedy ties go to the highest id.
# -> request 0 gets {'new_tokens': [1, 1], 'num_new': 2, 'status': 0}, but the reference gives {'new_tokens': [0, -1], 'num_new': 1, 'status': 0}, beyond rounding
KEPT['argmax_takes_last_tie'] = 'verify_drafts', 'equals_reference', dict(
    logits=torch.tensor([[0.0, 0.0], [0.0, 0.0]]),
    cu_rows=torch.tensor([0, 2]),
    drafts=torch.tensor([[1]]),
    temperature=torch.tensor([0.0]),
    seeds=torch.tensor([0]),
    seq_lens=torch.tensor([0]),
)

# A -1 draft is clamped to token 0 and verified.
# -> request 0 gets {'new_tokens': [0, 0], 'num_new': 2, 'status': 0}, but the reference gives {'new_tokens': [0, -1], 'num_new': 1, 'status': 0}, beyond rounding
KEPT['placeholder_becomes_token_zero'] = 'verify_drafts', 'equals_reference', dict(
    logits=torch.tensor([[0.0], [0.0]]),
    cu_rows=torch.tensor([0, 2]),
    drafts=torch.tensor([[-1]]),
    temperature=torch.tensor([0.0]),
    seeds=torch.tensor([0]),
    seq_lens=torch.tensor([0]),
)

# Stop id -1 bans the last token.
# -> logits[0, 3] is -inf, but the reference gives 0.0
KEPT['negative_stop_id_wraps'] = 'apply_min_tokens_', 'equals_reference', dict(
    logits=torch.tensor([[0.0, 0.0, 0.0, 0.0]]),
    cu_rows=torch.tensor([0, 1]),
    num_generated=torch.tensor([0]),
    min_tokens=torch.tensor([1]),
    stop_ids=torch.tensor([[-1, -1, -1, -1]]),
)

# Allowed ids past `num_ids` are read.
# -> request 0's logits[0, 0] is -inf, but padding with zeros gives 0.0
KEPT['ids_read_past_count'] = 'apply_allowed_tokens_', 'padding_ignored', dict(
    logits=torch.tensor([[0.0, 0.0]]),
    cu_rows=torch.tensor([0, 1]),
    token_ids=torch.tensor([[1]]),
    num_ids=torch.tensor([0]),
)

# A padding request writes a token into the last slot.
# -> tokens[0, 0] is 4, but the reference gives -1
KEPT['padding_request_writes'] = 'append_tokens_', 'equals_reference', dict(
    tokens=torch.tensor([[-1]]),
    lengths=torch.tensor([0]),
    new_tokens=torch.tensor([[4]]),
    num_new=torch.tensor([1]),
    slots=torch.tensor([-1]),
)

# A row with NaN yields an ordinary token and no flag.
# -> request 0 gets {'new_tokens': [2, -1], 'num_new': 1, 'status': 0}, but the reference gives {'new_tokens': [-1, -1], 'num_new': 0, 'status': 2}, beyond rounding
KEPT['nan_row_emits_token'] = 'verify_drafts', 'equals_reference', dict(
    logits=torch.tensor([[-3001.0, -3005.0, nan], [1.0, 0.0, -2.0]]),
    cu_rows=torch.tensor([0, 2]),
    drafts=torch.tensor([[0]]),
    temperature=torch.tensor([0.0]),
    seeds=torch.tensor([0]),
    seq_lens=torch.tensor([0]),
)

# A row that is all -inf yields an ordinary token and no flag.
# -> request 0 gets {'new_tokens': [0, -1], 'num_new': 1, 'status': 0}, but the reference gives {'new_tokens': [-1, -1], 'num_new': 0, 'status': 1}, beyond rounding
KEPT['banned_row_emits_token'] = 'verify_drafts', 'equals_reference', dict(
    logits=torch.tensor([[-inf]]),
    cu_rows=torch.tensor([0, 1]),
    drafts=torch.tensor([[0]]),
    temperature=torch.tensor([1.0]),
    seeds=torch.tensor([0]),
    seq_lens=torch.tensor([0]),
)

# Tokens at -inf are listed among the likeliest.
# -> top_ids[0, 0, 1] is 0, but the reference gives -1
KEPT['banned_tokens_listed'] = 'token_logprobs', 'equals_reference', dict(
    logits=torch.tensor([[-inf, -inf, -inf, -0.0]]),
    cu_rows=torch.tensor([0, 1]),
    token_ids=torch.tensor([[0]]),
    top_n=2,
)

# The row cursor does not skip prompt-logprob rows.
# -> logits[0, 3] is -inf, but the reference gives 0.0
KEPT['min_tokens_with_prompt_rows'] = 'apply_min_tokens_', 'equals_reference', dict(
    logits=torch.tensor([[0.0, 0.0, 0.0, 0.0], [0.0, 0.0, 0.0, 0.0]]),
    cu_rows=torch.tensor([0, 2]),
    num_generated=torch.tensor([4294967296]),
    min_tokens=torch.tensor([4294967298]),
    stop_ids=torch.tensor([[3]]),
    num_prompt_rows=torch.tensor([1]),
)

# Emitted tokens are scored on rows counted without the prompt rows.
# -> token_logprobs[0, 0] is -0.6931471824645996, but the reference gives -0.6930638551712036
KEPT['logprobs_with_prompt_rows'] = 'token_logprobs', 'equals_reference', dict(
    logits=torch.tensor([[0.0, 0.0], [1.0000585, 0.9998919]]),
    cu_rows=torch.tensor([0, 2]),
    token_ids=torch.tensor([[0]]),
    top_n=1,
    num_prompt_rows=torch.tensor([1]),
)

# Drafts that the grammar never saw count as acceptable.
# -> num_acceptable[0] is 1, but the reference gives 0
KEPT['drafts_past_last_real_mask'] = 'grammar_reject_drafts', 'equals_reference', dict(
    drafts=torch.tensor([[0]]),
    grammar_drafts=torch.tensor([[-1]]),
    bitmask=torch.tensor([[32768], [1073741824], [1]], dtype=torch.int32),
    mask_starts=torch.tensor([2]),
)

# Each draft is tested against the mask of the draft before it, not that of its parent.
# -> pruned[0, 2] is -1, but the reference gives 0
KEPT['tree_pruned_as_a_chain'] = 'grammar_prune_drafts', 'equals_reference', dict(
    drafts=torch.tensor([[0, 0, 0, -1]]),
    grammar_drafts=torch.tensor([[0, 0, 0, -1]]),
    bitmask=torch.tensor([[32768], [1073741824], [1], [-2147483647], [0], [536870912], [-1338457934]], dtype=torch.int32),
    mask_starts=torch.tensor([2]),
    parents=torch.tensor([[-1, 0, 0, 0]]),
)

# Nodes that the grammar never saw stay in the tree.
# -> pruned[0, 1] is 0, but the reference gives -1
KEPT['tree_past_last_real_mask'] = 'grammar_prune_drafts', 'equals_reference', dict(
    drafts=torch.tensor([[0, 0]]),
    grammar_drafts=torch.tensor([[0, -1]]),
    bitmask=torch.tensor([[-138], [-1327811365], [-1], [-1], [-202366603]], dtype=torch.int32),
    mask_starts=torch.tensor([2]),
    parents=torch.tensor([[-1, 0]]),
)

# The walk goes on past `num_acceptable`, into rows with no real mask.
# -> request 0 gets {'new_tokens': [0, 0, 0], 'num_new': 3, 'status': 0}, but the reference gives {'new_tokens': [0, -1, -1], 'num_new': 1, 'status': 0}, beyond rounding
KEPT['grammar_limit_ignored'] = 'verify_drafts', 'equals_reference', dict(
    logits=torch.tensor([[0.0], [0.0], [0.0]]),
    cu_rows=torch.tensor([0, 3]),
    drafts=torch.tensor([[0, 0]]),
    temperature=torch.tensor([1.0]),
    seeds=torch.tensor([0]),
    seq_lens=torch.tensor([0]),
    num_acceptable=torch.tensor([0]),
)

# Rows are flagged as if every request had kept as many drafts as the longest.
# -> invalid[2] is True, but the reference gives False
KEPT['flags_follow_scheduled_rows'] = 'grammar_invalid_drafts', 'equals_reference', dict(
    cu_rows=torch.tensor([0, 1, 4]),
    num_acceptable=torch.tensor([1, 1]),
    num_rows=4,
    num_prompt_rows=torch.tensor([0, 2]),
)

# Results are stored by position among the active requests.
# -> request 1's drafts[0] is -1, but the batch of requests [1, 0] gives 1
KEPT['results_in_active_order'] = 'ngram_propose', 'alone_or_in_any_order', dict(
    tokens=torch.tensor([[2147352576, 0, 0], [1, 1, 1]]),
    lengths=torch.tensor([1, 3]),
    min_n=1,
    max_n=1,
    k=1,
    max_drafts=torch.tensor([-1, 1]),
)

# Mask rows are assumed to be laid out like the logits.
# -> logits[0, 0] is -inf, but the reference gives 0.0
KEPT['masks_follow_logits_rows'] = 'apply_grammar_bitmask_', 'equals_reference', dict(
    logits=torch.tensor([[0.0]]),
    cu_rows=torch.tensor([0, 1]),
    bitmask=torch.tensor([[536870912], [33554434], [-705466973]], dtype=torch.int32),
    mask_starts=torch.tensor([2]),
)

# Mask rows are assumed to be packed.
# -> logits[0, 0] is 0.0, but the call with contiguous int64 arguments gives -inf
KEPT['mask_strides_ignored'] = 'apply_grammar_bitmask_', 'any_width_or_strides', dict(
    logits=torch.tensor([[0.0]]),
    cu_rows=torch.tensor([0, 1]),
    bitmask=testing.strided(torch.tensor([[-1344159803], [1544424372]], dtype=torch.int32), (5, 2), 0),
    mask_starts=torch.tensor([1]),
)

# Tables are read in order of slot, not through `param_slots`.
# -> request 0's logits[0, 1] is -inf, but the plain form gives 0.0
KEPT['parameters_in_batch_order'] = 'apply_allowed_tokens_', 'slots_equal_plain', dict(
    logits=torch.tensor([[0.0, 0.0], [0.0, 0.0]]),
    cu_rows=torch.tensor([0, 1, 2]),
    token_ids=torch.tensor([[0], [0], [-1]]),
    param_slots=torch.tensor([2, 1]),
)

# The search uses the length from before the last token was appended.
# -> drafts[0, 0] is -1, but the reference gives 65537
KEPT['stale_length'] = 'ngram_propose', 'equals_reference', dict(
    tokens=torch.tensor([[1, 65537, 65537]]),
    lengths=torch.tensor([3]),
    min_n=1,
    max_n=1,
    k=1,
)

# The proposer writes the last token to the history a second time.
# -> tokens is only read, but it changed
KEPT['proposer_appends_again'] = 'ngram_propose', 'inputs_unchanged', dict(
    tokens=torch.tensor([[1, 196609, 0]]),
    lengths=torch.tensor([2]),
    min_n=1,
    max_n=1,
    k=1,
)

# The copy runs past the length, into what the slot's last request left.
# -> request 0's drafts[1] is 0, but padding with other garbage gives -1
KEPT['reused_slot_leaks'] = 'ngram_propose', 'padding_ignored', dict(
    tokens=torch.tensor([[1, 1, 0]]),
    lengths=torch.tensor([2]),
    min_n=1,
    max_n=1,
    k=2,
)

# When requests have only left the batch, the state is assumed to be filtered already.
# -> fields[0][0] is 10, but the reference gives 17
KEPT['assumed_already_filtered'] = 'spec_info_filter', 'equals_reference', dict(
    fields=[torch.tensor([10, 17])],
    have_ids=None,
    keep_ids=torch.tensor([1]),
)

# Ids are used as positions, so a second filter picks other entries.
# -> ids[0] is -1, but filtering twice gives 1
KEPT['ids_taken_for_positions'] = 'spec_info_filter', 'twice_equals_once', dict(
    fields=[torch.tensor([10])],
    have_ids=None,
    keep_ids=torch.tensor([1, 1]),
)

# The last of several fields is cut to size but not gathered.
# -> fields[1][0] is 10, but the reference gives -1
KEPT['field_left_out'] = 'spec_info_filter', 'equals_reference', dict(
    fields=[torch.tensor([10]), torch.tensor([10])],
    have_ids=None,
    keep_ids=torch.tensor([1]),
)

# int32 lengths are converted to int64, and the copy is advanced.
# -> lengths[0] is 0, but the call with contiguous int64 arguments gives 1
KEPT['write_lost_in_dtype_copy'] = 'append_tokens_', 'any_width_or_strides', dict(
    tokens=torch.tensor([[0]]),
    lengths=torch.tensor([0], dtype=torch.int32),
    new_tokens=torch.tensor([[4]]),
    num_new=torch.tensor([1]),
)

# Temperatures that need converting are expanded into a temporary, so sampling reads zeros.
# -> request 0 gets {'new_tokens': [0, -1], 'num_new': 1, 'status': 0}, but the reference gives {'new_tokens': [2, -1], 'num_new': 1, 'status': 0}, beyond rounding
KEPT['temperature_lost_in_dtype_copy'] = 'verify_drafts', 'equals_reference', dict(
    logits=torch.tensor([[0.0, 0.0, 0.0]]),
    cu_rows=torch.tensor([0, 1]),
    drafts=torch.tensor([[0]]),
    temperature=torch.tensor([1.0], dtype=torch.float64),
    seeds=torch.tensor([0]),
    seq_lens=torch.tensor([0]),
)

# The controls are applied to the caller's logits.
# -> logits is only read, but it changed
KEPT['step_writes_the_logits'] = 'decode_step_', 'inputs_unchanged', dict(
    logits=torch.tensor([[0.0, 0.0, 0.0, 0.0, 0.0], [0.0, 0.0, 0.0, 0.0, 0.0], [0.0, 0.0, 0.0, 0.0, 0.0]]),
    cu_rows=torch.tensor([0, 3]),
    drafts=torch.tensor([[3, 4, 0]]),
    tokens=torch.tensor([[4, 0, 0, 0, 0]]),
    lengths=torch.tensor([1]),
    prompt_lengths=torch.tensor([0]),
    temperature=torch.tensor([1.0]),
    seeds=torch.tensor([0]),
    min_tokens=torch.tensor([5]),
    max_tokens=torch.tensor([1099511627778]),
    stop_ids=torch.tensor([[3]]),
)

# Tokens are scored after the controls.
# -> token_logprobs[0, 0] is 0.0, but the reference gives -0.6931471824645996
KEPT['logprobs_of_edited_logits'] = 'decode_step_', 'equals_reference', dict(
    logits=torch.tensor([[0.0, 0.0]]),
    cu_rows=torch.tensor([0, 1]),
    drafts=torch.tensor([[0, 0]]),
    tokens=torch.tensor([[0, 1, 1, 0]]),
    lengths=torch.tensor([3]),
    prompt_lengths=torch.tensor([0]),
    temperature=torch.tensor([1.0]),
    seeds=torch.tensor([0]),
    min_tokens=torch.tensor([4294967296]),
    max_tokens=torch.tensor([5]),
    stop_ids=torch.tensor([[1]]),
    parents=torch.tensor([[0, 0]]),
    top_n=1,
)

# The bias is added after the penalties, so the repetition penalty does not scale it.
# -> request 0 gets {'new_tokens': [0, -1, -1, -1, -1, -1, -1, -1], 'num_kept': 1, 'reason': 0, 'stop_index': -1, 'overshoot': 0, 'status': 0, 'path': [0, -1, -1, -1, -1, -1, -1, -1]}, but the reference gives {'new_tokens': [1, 1, 1, 0, -1, -1, -1, -1], 'num_kept': 4, 'reason': 0, 'stop_index': -1, 'overshoot': 0, 'status': 0, 'path': [0, 1, 4, 7, -1, -1, -1, -1]}, beyond rounding
KEPT['bias_after_penalties'] = 'decode_step_', 'equals_reference', dict(
    logits=torch.tensor([[1.0, -26.0], [0.0, -26.0], [9.0, -18.0], [0.0, -27.0], [-1.0, -27.0], [0.0, -30.0], [-1.0, -31.0], [1.0, -29.0]]),
    cu_rows=torch.tensor([0, 8]),
    drafts=torch.tensor([[1, 1, 1, 1, 1, 1, 1]]),
    tokens=torch.tensor([[1, 1, 1, 1, 0, 0, 0, 0, 0]]),
    lengths=torch.tensor([4]),
    prompt_lengths=torch.tensor([1]),
    temperature=torch.tensor([0.0]),
    seeds=torch.tensor([0]),
    min_tokens=torch.tensor([1099511627777]),
    max_tokens=torch.tensor([12]),
    stop_ids=torch.tensor([[-1]]),
    parents=torch.tensor([[-1, -1, -1, 0, 1, 2, 3]]),
    bias_ids=torch.tensor([[1]]),
    bias=torch.tensor([[30.0]]),
    repetition=torch.tensor([1.3]),
)

# `new_tokens` still holds what was accepted after the stop.
# -> request 0 gets {'new_tokens': [0, -1], 'num_kept': 0, 'reason': 3, 'stop_index': -1, 'overshoot': 0, 'status': 0, 'path': [-1, -1]}, but the reference gives {'new_tokens': [-1, -1], 'num_kept': 0, 'reason': 3, 'stop_index': -1, 'overshoot': 0, 'status': 0, 'path': [-1, -1]}, beyond rounding
KEPT['tokens_past_the_stop_left'] = 'decode_step_', 'step_equals_separate_ops', dict(
    logits=torch.tensor([[0.0]]),
    cu_rows=torch.tensor([0, 1]),
    drafts=torch.tensor([[0]]),
    tokens=torch.tensor([[0, 0, 0]]),
    lengths=torch.tensor([3]),
    prompt_lengths=torch.tensor([1]),
    temperature=torch.tensor([1.0]),
    seeds=torch.tensor([0]),
    min_tokens=torch.tensor([3]),
    max_tokens=torch.tensor([1]),
    stop_ids=torch.tensor([[-1]]),
    parents=torch.tensor([[0]]),
)

# A token at `finfo.min` counts as open, so `min_tokens` bans the stop ids that a finished grammar left.
# -> request 0 gets {'new_tokens': [1, 7, 1, -1, -1, -1, -1, -1], 'num_kept': 3, 'reason': 0, 'stop_index': -1, 'overshoot': 0, 'status': 0, 'path': [0, 1, 4, -1, -1, -1, -1, -1]}, but the reference gives {'new_tokens': [0, -1, -1, -1, -1, -1, -1, -1], 'num_kept': 1, 'reason': 1, 'stop_index': 0, 'overshoot': 0, 'status': 0, 'path': [0, -1, -1, -1, -1, -1, -1, -1]}, beyond rounding
KEPT['lowest_float_taken_for_open'] = 'decode_step_', 'equals_reference', dict(
    logits=torch.tensor([[1.0, -3.3895313892515355e+38, -3.3895313892515355e+38, -3.3895313892515355e+38, -3.3895313892515355e+38, -3.3895313892515355e+38, -3.3895313892515355e+38, -3.3895313892515355e+38], [3002.0, 3001.0, 3000.0, 2999.0, 2995.0, 2999.0, 2999.0, 3013.0], [9.0, -inf, -inf, 1.0, -inf, -inf, -inf, 0.0], [6.0, 4.0, 6.0, -6.0, 3.0, -4.0, -2.0, 6.0], [-inf, 2.0, -inf, -inf, -inf, -inf, -inf, 0.0]]),
    cu_rows=torch.tensor([0, 5]),
    drafts=torch.tensor([[1, 0, 0, 7, 0, 0, 0]]),
    tokens=torch.tensor([[7, 0, 7, 7, 0, 7, 0, 0, 0]]),
    lengths=torch.tensor([6]),
    prompt_lengths=torch.tensor([6]),
    temperature=torch.tensor([0.0]),
    seeds=torch.tensor([0]),
    min_tokens=torch.tensor([4]),
    max_tokens=torch.tensor([8]),
    stop_ids=torch.tensor([[0]]),
    parents=torch.tensor([[-1, -1, 1, 0, 0, 0, 0]]),
)

# A penalised logit is rounded to the logits' dtype, which loses a small penalty.
# -> new_tokens[0, 0] is 0, but the fp32 copy gives 2
KEPT['penalties_rounded_to_the_dtype'] = 'decode_step_', 'equals_fp32_copy', dict(
    logits=torch.tensor([[-2997.0, -3000.0, -2997.0, -2997.0]]),
    cu_rows=torch.tensor([0, 1]),
    drafts=torch.tensor([[0]]),
    tokens=torch.tensor([[0, 0, 0]]),
    lengths=torch.tensor([2]),
    prompt_lengths=torch.tensor([1]),
    temperature=torch.tensor([0.0]),
    seeds=torch.tensor([0]),
    min_tokens=torch.tensor([0]),
    max_tokens=torch.tensor([2]),
    stop_ids=torch.tensor([[4294967296]]),
    presence=torch.tensor([0.7]),
)

# A stop string is looked for only at the step's last token.
# -> reason[0] is 3, but a stream cut at [0, 1, 2] gives 2
KEPT['stop_string_inside_drafts'] = 'check_stop', 'any_chunking', dict(
    new_tokens=torch.tensor([[1, 0]]),
    num_new=torch.tensor([2]),
    num_generated=torch.tensor([0]),
    min_tokens=torch.tensor([0]),
    max_tokens=torch.tensor([1]),
    stop_ids=torch.tensor([[4]]),
    stop_bytes=torch.tensor([[[98, 97, 122], [97, 98, 97]]], dtype=torch.uint8),
    stop_lengths=torch.tensor([[3, 3]]),
    vocab_bytes=torch.tensor([98, 97, 97, 97, 98, 97], dtype=torch.uint8),
    vocab_offsets=torch.tensor([0, 3, 6]),
    tokens=torch.tensor([[0, 0]]),
    lengths=torch.tensor([0]),
)

# Only the step's last token is compared with the stop ids.
# -> num_kept[0] is 2, but the reference gives 1
KEPT['stop_id_inside_drafts'] = 'check_stop', 'equals_reference', dict(
    new_tokens=torch.tensor([[0, 1]]),
    num_new=torch.tensor([2]),
    num_generated=torch.tensor([1]),
    min_tokens=torch.tensor([0]),
    max_tokens=torch.tensor([8]),
    stop_ids=torch.tensor([[0]]),
)

# A step that crosses `max_tokens` ends by length, even if a stop comes first.
# -> reason[0] is 3, but the reference gives 1
KEPT['length_before_stops'] = 'check_stop', 'equals_reference', dict(
    new_tokens=torch.tensor([[1]]),
    num_new=torch.tensor([1]),
    num_generated=torch.tensor([0]),
    min_tokens=torch.tensor([1]),
    max_tokens=torch.tensor([1]),
    stop_ids=torch.tensor([[1]]),
)

# The text is cut at a stop string, but the token ids are not.
# -> num_kept[0] is 2, but the reference gives 1
KEPT['ids_kept_past_stop_string'] = 'check_stop', 'equals_reference', dict(
    new_tokens=torch.tensor([[0, 1]]),
    num_new=torch.tensor([2]),
    num_generated=torch.tensor([7]),
    min_tokens=torch.tensor([0]),
    max_tokens=torch.tensor([14]),
    stop_ids=torch.tensor([[1]]),
    stop_bytes=torch.tensor([[[98, 97, 97]]], dtype=torch.uint8),
    stop_lengths=torch.tensor([[3]]),
    vocab_bytes=torch.tensor([98, 97, 97, 97, 98, 97], dtype=torch.uint8),
    vocab_offsets=torch.tensor([0, 3, 6]),
    tokens=torch.tensor([[1, 1, 0, 1, 1, 1, 1, 0]]),
    lengths=torch.tensor([7]),
)

# A stop string that began in an earlier step is missed.
# -> reason[0] is 2, but a stream cut at [0, 1, 2] gives 0
KEPT['stop_string_split_by_step'] = 'check_stop', 'any_chunking', dict(
    new_tokens=torch.tensor([[1, 1]]),
    num_new=torch.tensor([2]),
    num_generated=torch.tensor([0]),
    min_tokens=torch.tensor([0]),
    max_tokens=torch.tensor([7]),
    stop_ids=testing.strided(torch.empty((1, 0), dtype=torch.int64), (0, 0), 0),
    stop_bytes=torch.tensor([[[98, 98, 98]]], dtype=torch.uint8),
    stop_lengths=torch.tensor([[3]]),
    vocab_bytes=torch.tensor([97, 97, 98, 98], dtype=torch.uint8),
    vocab_offsets=torch.tensor([0, 2, 4]),
    tokens=torch.tensor([[1]]),
    lengths=torch.tensor([1]),
)

# A stop string may begin in the prompt.
# -> num_kept[0] is 1, but the reference gives 2
KEPT['stop_string_in_prompt'] = 'check_stop', 'equals_reference', dict(
    new_tokens=torch.tensor([[0, 4]]),
    num_new=torch.tensor([2]),
    num_generated=torch.tensor([1]),
    min_tokens=torch.tensor([0]),
    max_tokens=torch.tensor([8]),
    stop_ids=torch.empty((1, 0), dtype=torch.int64),
    stop_bytes=torch.tensor([[[98, 98, 98]]], dtype=torch.uint8),
    stop_lengths=torch.tensor([[3]]),
    vocab_bytes=torch.tensor([98, 98, 98, 97, 97, 97], dtype=torch.uint8),
    vocab_offsets=torch.tensor([0, 2, 3, 3, 6, 6]),
    tokens=torch.tensor([[4, 0, 0, 4]]),
    lengths=torch.tensor([4]),
)

# Below `min_tokens` the length limit is not checked.
# -> reason[0] is 0, but the reference gives 3
KEPT['min_tokens_hides_length_limit'] = 'check_stop', 'equals_reference', dict(
    new_tokens=torch.tensor([[0]]),
    num_new=torch.tensor([0]),
    num_generated=torch.tensor([0]),
    min_tokens=torch.tensor([2147483647]),
    max_tokens=torch.tensor([0]),
    stop_ids=torch.tensor([[4]]),
)

# Drafts fill the model's length, leaving no room for the token that verification adds.
# -> drafts[0, 0] is 1, but the reference gives -1
KEPT['no_room_for_verified_token'] = 'ngram_propose', 'equals_reference', dict(
    tokens=torch.tensor([[1, 1, 1]]),
    lengths=torch.tensor([3]),
    min_n=1,
    max_n=1,
    k=1,
    max_len=4,
)

# A row's prediction is filed under the drafts before it, as in a chain.
# -> table[0, 32, 0] is -2131698009, but the reference gives 0
KEPT['siblings_taken_for_context'] = 'update_draft_table_', 'equals_reference', dict(
    table=torch.tensor([[[0] * 16] * 64, [[0] * 16] * 64, [[0] * 16] * 64, [[0] * 16] * 64], dtype=torch.int32),
    tokens=torch.tensor([[0]]),
    lengths=torch.tensor([1]),
    drafts=torch.tensor([[-1]]),
    top_ids=torch.tensor([[[-1, -1], [15, 300]]]),
    top_logprobs=torch.tensor([[[-0.47000363, -0.98082924], [-0.22314355, -1.609438]]]),
    parents=torch.tensor([[0]]),
)

# Requests that meet in one entry are applied in another order.
# -> table[3, 35, 1] is 693108763, but the reference gives 346030107
KEPT['requests_race_for_an_entry'] = 'update_draft_table_', 'equals_reference', dict(
    table=torch.tensor([[[0] * 16, [0] * 16, [0] * 16, [0] * 16, [0] * 16, [0] * 16, [0] * 16, [526960712, 1048592] + [0] * 14, [0] * 16, [609576528, 2146435075] + [0] * 14, [0] * 16, [0] * 16, [0] * 16, [925206274, 449839137] + [0] * 14] + [[0] * 16] * 9 + [[1566645750, 1779433772, 449839106] + [0] * 13, [0] * 16, [0] * 16, [0] * 16, [0] * 16, [0] * 16, [0] * 16, [0] * 16, [2083889222, 654311425] + [0] * 14] + [[0] * 16] * 13 + [[-1210754216, 1048605] + [0] * 14] + [[0] * 16] * 18, [[0] * 16] * 10 + [[694133447, 1779433772, 449839106] + [0] * 13] + [[0] * 16] * 19 + [[2022645099, 1048592] + [0] * 14] + [[0] * 16] * 9 + [[-1609890285, 654311425] + [0] * 14, [0] * 16, [0] * 16, [-1347535643, 2146435075] + [0] * 14] + [[0] * 16] * 15 + [[-292960026, 449839137] + [0] * 14, [0] * 16, [0] * 16, [0] * 16, [-30617616, 1048605] + [0] * 14], [[0] * 16, [0] * 16, [0] * 16, [0] * 16, [303533768, 327155713] + [0] * 14] + [[0] * 16] * 14 + [[1290738870, 1048592] + [0] * 14] + [[0] * 16] * 33 + [[-710337324, 1072693251, 444596524, 112197665, 112197634] + [0] * 11] + [[0] * 16] * 10, [[0] * 16, [0] * 16, [0] * 16, [0] * 16, [303533768, 112197665] + [0] * 14] + [[0] * 16] * 14 + [[1290738870, 1779433772, 449839106] + [0] * 13] + [[0] * 16] * 15 + [[-1944135947, 1072693251, 327155713] + [0] * 13] + [[0] * 16] * 28], dtype=torch.int32),
    tokens=torch.tensor([[0], [0]]),
    lengths=torch.tensor([1, 0]),
    drafts=torch.tensor([[-1], [-1]]),
    top_ids=torch.tensor([[[27, 32], [1, 13]], [[4294967323, 25], [-1, 1048577]]]),
    top_logprobs=torch.tensor([[[-0.47000363, -0.98082924], [-0.47000363, -0.98082924]], [[-0.010239994, -4.58657], [-1.2237754, nan]]]),
)

# The tree grows from the history without its newest token.
# -> request 0 gets {'drafts': [1], 'parents': [-1], 'chances': [0.1111111119389534], 'num_drafts': 1}, but the reference gives {'drafts': [1], 'parents': [-1], 'chances': [0.3333333432674408], 'num_drafts': 1}, beyond rounding
KEPT['match_from_a_step_ago'] = 'tree_propose', 'equals_reference', dict(
    table=torch.tensor([[[0] * 16] * 64, [[0] * 16] * 64, [[0] * 16] * 64, [[0] * 16] * 64], dtype=torch.int32),
    tokens=torch.tensor([[1, 1, 1]]),
    lengths=torch.tensor([3]),
    k=1,
)

# The drafts are chosen under noise that the step will not draw.
# -> request 0 gets {'drafts': [1], 'parents': [-1], 'chances': [0.6085765361785889], 'num_drafts': 1}, but the reference gives {'drafts': [1], 'parents': [-1], 'chances': [0.33430254459381104], 'num_drafts': 1}, beyond rounding
KEPT['noise_of_other_seeds'] = 'tree_propose', 'equals_reference', dict(
    table=torch.tensor([[[0] * 16] * 64, [[0] * 16] * 64, [[0] * 16] * 64, [[0] * 16] * 64], dtype=torch.int32),
    tokens=torch.tensor([[1, 1, 1]]),
    lengths=torch.tensor([3]),
    k=1,
    temperature=torch.tensor([2.0]),
    seeds=torch.tensor([0]),
)

# Tenants whose salts differ only in the upper half write the same entries.
# -> table[0, 5, 0] is 1650749793, but the reference gives 0
KEPT['salt_cut_to_32_bits'] = 'update_draft_table_', 'equals_reference', dict(
    table=torch.tensor([[[0] * 16] * 64, [[0] * 16] * 64, [[0] * 16] * 64, [[0] * 16] * 64], dtype=torch.int32),
    tokens=torch.tensor([[0]]),
    lengths=torch.tensor([0]),
    drafts=torch.tensor([[-1]]),
    top_ids=torch.tensor([[[4294967596, 0], [-1, 1048577]]]),
    top_logprobs=torch.tensor([[[-1.3932166, -0.28538525], [-1.2237754, nan]]]),
    salts=torch.tensor([4294967297]),
)

# Every request reads the entries of one tenant.
# -> request 1 gets {'drafts': [0], 'parents': [-1], 'chances': [0.3333333432674408], 'num_drafts': 1}, but the reference gives {'drafts': [0], 'parents': [-1], 'chances': [0.3129062354564667], 'num_drafts': 1}, beyond rounding
KEPT['salt_of_the_first_row'] = 'tree_propose', 'equals_reference', dict(
    table=torch.tensor([[[0] * 16, [0] * 16, [0] * 16, [0] * 16, [0] * 16, [0] * 16, [0] * 16, [834819531, 578813951, 543162368, 350224399, 199229452, 145752075, 145752069, 120586242, 73400337, 44040200, 27262992, 3145746, 1048589, 0, 0, 0], [0] * 16, [0] * 16, [0] * 16, [0] * 16, [499697539, 697303040, 397410604, 241172506, 165675048, 165675047, 165675037, 165675013, 145752077, 30408724, 18874371, 11534354, 4194345, 1048586, 0, 0]] + [[0] * 16] * 51, [[0] * 16] * 43 + [[-1083574958, 619708416, 289406975, 198181164, 175112207, 155189253, 120586266, 99614732, 82837544, 82837543, 82837533, 73400333, 72351755, 59768834, 36700177, 22020104]] + [[0] * 16] * 20, [[0] * 16] * 24 + [[-1190576280, 619708416, 289406975, 198181164, 175112207, 155189253, 120586266, 99614732, 82837544, 82837543, 82837533, 73400333, 72351755, 59768834, 36700177, 22020104]] + [[0] * 16] * 39, [[0] * 16] * 24 + [[-1190576280, 619708416, 289406975, 198181164, 175112207, 155189253, 120586266, 99614732, 82837544, 82837543, 82837533, 73400333, 72351755, 59768834, 36700177, 22020104]] + [[0] * 16] * 39], dtype=torch.int32),
    tokens=torch.tensor([[1, 1, 1], [0, 0, 0]]),
    lengths=torch.tensor([3, 3]),
    k=1,
    salts=torch.tensor([0, 4294967296]),
)

# A model that repeats the start marker gets a new budget.
# -> logits[0, 0] is 0.0, but the reference gives -2.0
KEPT['budget_counted_from_last_start'] = 'apply_thinking_budget_', 'equals_reference', dict(
    logits=torch.tensor([[-2.0], [1.0], [2.0], [-1.0], [-1.0]]),
    cu_rows=torch.tensor([0, 5]),
    tokens=torch.tensor([[0, 0, 0, 0, 0, 0, 0]]),
    lengths=torch.tensor([5]),
    drafts=torch.tensor([[0, 0, 0, 0, 0]]),
    thinking_budget=torch.tensor([0]),
    turn_starts=torch.tensor([0]),
    start_marker=torch.tensor([[0]]),
    end_marker=torch.tensor([[0]]),
)

# What a forced ending holds after the end marker is never forced.
# -> logits[0, 0] is -1.0, but the reference gives 0.0
KEPT['ending_dropped_at_end_marker'] = 'apply_thinking_budget_', 'equals_reference', dict(
    logits=torch.tensor([[-1.0]]),
    cu_rows=torch.tensor([0, 1]),
    tokens=torch.tensor([[0, 0, 0, 0, 0, 0, 0]]),
    lengths=torch.tensor([7]),
    drafts=torch.tensor([[0]]),
    thinking_budget=torch.tensor([0]),
    turn_starts=torch.tensor([2]),
    start_marker=torch.tensor([[-1]]),
    end_marker=torch.tensor([[0, 0, 0, 0]]),
    forced_ending=torch.tensor([[0, 0, 0, 0, 0, 0, -1]]),
)

# A model that ended its thinking within the budget still gets the rest of the forced ending.
# -> logits[2, 0] is -inf, but the reference gives 0.0
KEPT['ending_forced_after_own_end'] = 'apply_thinking_budget_', 'equals_reference', dict(
    logits=torch.tensor([[0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0], [0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0], [0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0], [0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0], [0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0], [0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0], [0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0]]),
    cu_rows=torch.tensor([0, 7]),
    tokens=torch.tensor([[6, 2, 1, 3, 5, 5, 5, 1, 2, 4, 5, 4, 5]]),
    lengths=torch.tensor([13]),
    drafts=torch.tensor([[0, 0, 0, 0, 0, 0]]),
    thinking_budget=torch.tensor([2]),
    turn_starts=torch.tensor([13]),
    start_marker=testing.strided(torch.empty((1, 0), dtype=torch.int64), (0, 0), 0),
    end_marker=torch.tensor([[0]]),
    forced_ending=torch.tensor([[0, 0, 6, -1]]),
    parents=torch.tensor([[-1, 0, 1, 0, 3, 2]]),
)

# The markers of earlier turns are taken for this one's.
# -> logits[0, 0] is 4.0, but the reference gives 0.0
KEPT['earlier_turns_thinking_counted'] = 'apply_thinking_budget_', 'equals_reference', dict(
    logits=torch.tensor([[4.0]]),
    cu_rows=torch.tensor([0, 1]),
    tokens=torch.tensor([[0, 0, 0, 0, 0, 0, 0]]),
    lengths=torch.tensor([5]),
    drafts=torch.tensor([[0]]),
    thinking_budget=torch.tensor([0]),
    turn_starts=torch.tensor([5]),
    start_marker=torch.tensor([[-1]]),
    end_marker=torch.tensor([[0, 0, 0]]),
)

# Drafts count towards the budget, but markers among them are not seen.
# -> logits[1, 0] is -inf, but a step with no drafts gives 0.0
KEPT['drafted_end_marker_missed'] = 'apply_thinking_budget_', 'row_equals_plain_step', dict(
    logits=torch.tensor([[0.0, 0.0, 0.0], [0.0, 0.0, 0.0]]),
    cu_rows=torch.tensor([0, 2]),
    tokens=torch.tensor([[1, 0, 0, 0, 0, 0, 0]]),
    lengths=torch.tensor([2]),
    drafts=torch.tensor([[2]]),
    thinking_budget=torch.tensor([2]),
    turn_starts=torch.tensor([0]),
    start_marker=torch.tensor([[1]]),
    end_marker=torch.tensor([[2]]),
)

# A forced token that the grammar or a list bans stays banned, so the request dies.
# -> request 0 gets {'new_tokens': [-1, -1, -1, -1, -1], 'num_kept': 0, 'reason': 0, 'stop_index': -1, 'overshoot': 0, 'status': 1, 'path': [-1, -1, -1, -1, -1]}, but the reference gives {'new_tokens': [3, 1, -1, -1, -1], 'num_kept': 2, 'reason': 0, 'stop_index': -1, 'overshoot': 0, 'status': 0, 'path': [0, 1, -1, -1, -1]}, beyond rounding
KEPT['bans_outrank_the_budget'] = 'decode_step_', 'equals_reference', dict(
    logits=torch.tensor([[-inf, -inf, 1.0, -inf, 1.0], [-inf, 1.0, 1.0, 1.0, 1.0], [-1.0, 3.0, 0.0, 0.0, 1.0], [-2.0, 2.0, 2.0, 0.0, 2.0], [3002.0, 2996.0, 3002.0, 2998.0, 3002.0]]),
    cu_rows=torch.tensor([0, 5]),
    drafts=torch.tensor([[3, 0, 1, 2]]),
    tokens=torch.tensor([[0, 0, 0, 0, 0, 0]]),
    lengths=torch.tensor([1]),
    prompt_lengths=torch.tensor([0]),
    temperature=torch.tensor([0.0]),
    seeds=torch.tensor([0]),
    min_tokens=torch.tensor([1099511627777]),
    max_tokens=torch.tensor([7]),
    stop_ids=torch.tensor([[5]]),
    thinking_budget=torch.tensor([0]),
    turn_starts=torch.tensor([0]),
    start_marker=torch.tensor([[0]]),
    end_marker=torch.tensor([[3]]),
)

# A node gets the grammar mask of its depth, as in a chain, and not that of its row.
# -> request 0 gets {'new_tokens': [-1, -1, -1, -1], 'num_kept': 0, 'reason': 3, 'stop_index': -1, 'overshoot': 0, 'status': 0, 'path': [-1, -1, -1, -1]}, but the reference gives {'new_tokens': [-1, -1, -1, -1], 'num_kept': 0, 'reason': 3, 'stop_index': -1, 'overshoot': 0, 'status': 1, 'path': [-1, -1, -1, -1]}, beyond rounding
KEPT['masks_taken_by_depth'] = 'decode_step_', 'equals_reference', dict(
    logits=torch.tensor([[0.0, 0.0], [0.0, 0.0], [0.0, 0.0]]),
    cu_rows=torch.tensor([0, 3]),
    drafts=torch.tensor([[0, 1, 0]]),
    tokens=torch.tensor([[1, 1, 1, 1, 1, 1, 0]]),
    lengths=torch.tensor([6]),
    prompt_lengths=torch.tensor([0]),
    temperature=torch.tensor([1.0]),
    seeds=torch.tensor([89]),
    min_tokens=torch.tensor([0]),
    max_tokens=torch.tensor([5]),
    stop_ids=torch.tensor([[-1]]),
    parents=torch.tensor([[-1, -1, 0]]),
    bitmask=torch.tensor([[1879048192], [262147], [-2143841046], [-809063228]], dtype=torch.int32),
    mask_starts=torch.tensor([1]),
)

# `path` lists the first rows, not the accepted ones.
# -> request 0 gets {'new_tokens': [0, 0, 0, -1, -1, -1], 'num_new': 3, 'status': 0, 'path': [0, 1, 2, -1, -1, -1]}, but the reference gives {'new_tokens': [0, 0, 0, -1, -1, -1], 'num_new': 3, 'status': 0, 'path': [0, 1, 3, -1, -1, -1]}, beyond rounding
KEPT['first_cache_entries_kept'] = 'verify_tree', 'equals_reference', dict(
    logits=torch.tensor([[0.0], [0.0], [0.0], [0.0], [0.0]]),
    cu_rows=torch.tensor([0, 5]),
    drafts=torch.tensor([[0, -1, 0, -1, 0]]),
    parents=torch.tensor([[-1, 0, 0, 0, 0]]),
    temperature=torch.tensor([1.0]),
    seeds=torch.tensor([0]),
    seq_lens=torch.tensor([0]),
)

# The walk to the ancestors follows a padding draft's parent, which may be anything.
# -> request 0's mask[1, 0] is True, but padding with zeros gives False
KEPT['ancestors_of_padding_followed'] = 'tree_layout', 'padding_ignored', dict(
    drafts=torch.tensor([[-1]]),
    parents=torch.tensor([[-1]]),
)

# The attention mask is the chain's.
# -> mask[0, 2, 1] is True, but the reference gives False
KEPT['siblings_attended_to'] = 'tree_layout', 'equals_reference', dict(
    drafts=torch.tensor([[-1, 1]]),
    parents=torch.tensor([[-1, -1]]),
)

# A node's token is drawn with the noise of its row's number, not of its depth.
# -> token[2] is 2, but a step with no drafts gives 0
KEPT['noise_keyed_by_row'] = 'verify_tree', 'row_equals_plain_step', dict(
    logits=torch.tensor([[8.0, 1.0, 1.0], [1.0, 1.0, 1.0], [-1.0, 1.0, 11.0], [1.0, -1.0, 1.0]]),
    cu_rows=torch.tensor([0, 4]),
    drafts=torch.tensor([[1, 0, 2, 0]]),
    parents=torch.tensor([[-1, -1, 1, 0]]),
    temperature=torch.tensor([1.0]),
    seeds=torch.tensor([0]),
    seq_lens=torch.tensor([0]),
)

# A node is penalised for every draft before it.
# -> logits[2, 0] is -2.0, but a step with no drafts gives -1.0
KEPT['siblings_counted'] = 'apply_penalties_', 'row_equals_plain_step', dict(
    logits=torch.tensor([[0.0], [0.0], [0.0]]),
    cu_rows=torch.tensor([0, 3]),
    tokens=torch.tensor([[0]]),
    lengths=torch.tensor([0]),
    prompt_lengths=torch.tensor([0]),
    drafts=torch.tensor([[0, 0, 0]]),
    frequency=torch.tensor([1.0]),
    parents=torch.tensor([[-1, -1, 0]]),
)

# A node's row number counts as the tokens that it has generated.
# -> logits[3, 7] is 0.0, but a step with no drafts gives -inf
KEPT['index_taken_for_depth'] = 'apply_min_tokens_', 'row_equals_plain_step', dict(
    logits=torch.tensor([[0.0] * 8, [0.0] * 8, [0.0] * 8, [0.0] * 8]),
    cu_rows=torch.tensor([0, 4]),
    num_generated=torch.tensor([4]),
    min_tokens=torch.tensor([6]),
    stop_ids=torch.tensor([[7]]),
    parents=torch.tensor([[-1, 0, -1]]),
)

# A parent is taken for a sampling row, which is one more than its draft.
# -> logits[2, 0] is -inf, but the call without parents gives 0.0
KEPT['parents_taken_for_rows'] = 'apply_bad_words_', 'chain_as_tree', dict(
    logits=torch.tensor([[0.0], [0.0], [0.0]]),
    cu_rows=torch.tensor([0, 3]),
    tokens=torch.tensor([[0, 0, 0]]),
    lengths=torch.tensor([3]),
    prompt_lengths=torch.tensor([0]),
    drafts=torch.tensor([[1, -1, 0, 0]]),
    word_tokens=torch.tensor([[0, 0, 0, 0]]),
    word_offsets=torch.tensor([[0, 3]]),
    parents=torch.tensor([[-1, 0, 0, 0]]),
)

# Token j is scored on no row past row j, as in a chain.
# -> ranks[0, 0] is 1, but the reference gives -1
KEPT['path_cut_to_chain'] = 'token_logprobs', 'equals_reference', dict(
    logits=torch.tensor([[0.0]]),
    cu_rows=torch.tensor([0, 1]),
    token_ids=torch.tensor([[0, 0]]),
    top_n=1,
    path=torch.tensor([[2147483647, 0]]),
)
