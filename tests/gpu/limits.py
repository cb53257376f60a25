"""How many kernels an op launches."""

import collections

# Most take two: the row plan, and their own kernel.
LAUNCHES = collections.defaultdict(
    lambda: 2,
    **dict.fromkeys(("append_tokens_", "check_stop", "grammar_reject_drafts", "spec_info_filter", "tree_propose"), 1),
    **dict.fromkeys(("apply_penalties_", "sample_drafts", "token_logprobs", "verify_drafts", "verify_tree"), 3),
    grammar_prune_drafts=1,
    update_draft_table_=3,
    **dict.fromkeys(("apply_top_k_top_p_", "decode_step_"), 4),
)
