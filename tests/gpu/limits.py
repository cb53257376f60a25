"""How many kernels each op launches."""

LAUNCHES = {
    "append_tokens_": 1,
    "apply_allowed_tokens_": 2,
    "apply_bad_words_": 1,
    "apply_grammar_bitmask_": 1,
    "apply_logit_bias_": 1,
    "apply_min_tokens_": 1,
    "apply_penalties_": 2,
    "apply_top_k_top_p_": 3,
    "beam_candidates": 2,
    "check_stop": 1,
    "grammar_invalid_drafts": 1,
    "grammar_reject_drafts": 1,
    "ngram_propose": 2,
    "spec_info_filter": 1,
    "token_logprobs": 2,
    "verify_drafts": 2,
}
