"""What each op means, in plain Python. These assume valid input and share nothing with any kernel."""

from torch_specops.reference.append_tokens import append_tokens_
from torch_specops.reference.apply_allowed_tokens import apply_allowed_tokens_
from torch_specops.reference.apply_bad_words import apply_bad_words_
from torch_specops.reference.apply_grammar_bitmask import apply_grammar_bitmask_
from torch_specops.reference.apply_logit_bias import apply_logit_bias_
from torch_specops.reference.apply_min_tokens import apply_min_tokens_
from torch_specops.reference.apply_penalties import apply_penalties_
from torch_specops.reference.apply_thinking_budget import apply_thinking_budget_
from torch_specops.reference.apply_top_k_top_p import apply_top_k_top_p_
from torch_specops.reference.automaton_masks import automaton_masks
from torch_specops.reference.beam_candidates import beam_candidates
from torch_specops.reference.check_stop import check_stop
from torch_specops.reference.commit_inputs import commit_inputs_
from torch_specops.reference.commit_states import commit_states_
from torch_specops.reference.decode_step import decode_step_
from torch_specops.reference.follow_automaton import follow_automaton
from torch_specops.reference.grammar_invalid_drafts import grammar_invalid_drafts
from torch_specops.reference.grammar_prune_drafts import grammar_prune_drafts
from torch_specops.reference.grammar_reject_drafts import grammar_reject_drafts
from torch_specops.reference.ngram_propose import ngram_propose
from torch_specops.reference.prepare_inputs import prepare_inputs
from torch_specops.reference.sample_drafts import sample_drafts
from torch_specops.reference.select_drafts import select_drafts
from torch_specops.reference.shard_stages import draw_bids, edit_shard, finish_shards_, weigh_above  # noqa: F401
from torch_specops.reference.spec_info_filter import spec_info_filter
from torch_specops.reference.token_logprobs import token_logprobs
from torch_specops.reference.tree_layout import tree_layout
from torch_specops.reference.tree_propose import tree_propose
from torch_specops.reference.update_draft_table import update_draft_table_
from torch_specops.reference.verify_drafts import verify_drafts
from torch_specops.reference.verify_tree import verify_tree

__all__ = [
    "append_tokens_",
    "apply_allowed_tokens_",
    "apply_bad_words_",
    "apply_grammar_bitmask_",
    "apply_logit_bias_",
    "apply_min_tokens_",
    "apply_penalties_",
    "apply_thinking_budget_",
    "apply_top_k_top_p_",
    "automaton_masks",
    "beam_candidates",
    "check_stop",
    "commit_inputs_",
    "commit_states_",
    "decode_step_",
    "follow_automaton",
    "grammar_invalid_drafts",
    "grammar_prune_drafts",
    "grammar_reject_drafts",
    "ngram_propose",
    "prepare_inputs",
    "sample_drafts",
    "select_drafts",
    "spec_info_filter",
    "token_logprobs",
    "tree_layout",
    "tree_propose",
    "update_draft_table_",
    "verify_drafts",
    "verify_tree",
]
