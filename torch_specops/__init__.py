"""Speculative decoding's small routines as `torch.ops.specops` ops. Importing this package registers them."""

# torch comes first so that the host kernels share its OpenMP runtime.
import torch  # noqa: F401

from torch_specops import reference
from torch_specops.beam_search import BeamState, BeamStep, beam_step
from torch_specops.candidate_tree import CandidateTree
from torch_specops.decoding import Completion, DraftModel, DraftPolicy, GenerationError, Settings, TreePolicy, generate
from torch_specops.enums import Status, StopReason
from torch_specops.grammar_pool import GrammarPool, PooledGrammar, PoolFullError
from torch_specops.integrations.transformers import vocab_table
from torch_specops.ops.append_tokens import append_tokens_
from torch_specops.ops.apply_allowed_tokens import apply_allowed_tokens_
from torch_specops.ops.apply_bad_words import apply_bad_words_
from torch_specops.ops.apply_grammar_bitmask import apply_grammar_bitmask_
from torch_specops.ops.apply_logit_bias import apply_logit_bias_
from torch_specops.ops.apply_min_tokens import apply_min_tokens_
from torch_specops.ops.apply_penalties import apply_penalties_
from torch_specops.ops.apply_thinking_budget import apply_thinking_budget_
from torch_specops.ops.apply_top_k_top_p import apply_top_k_top_p_
from torch_specops.ops.automaton_masks import automaton_masks
from torch_specops.ops.beam_candidates import BeamCandidates, beam_candidates
from torch_specops.ops.check_stop import StopCheck, check_stop
from torch_specops.ops.commit_inputs import Committed, commit_inputs_
from torch_specops.ops.commit_states import commit_states_
from torch_specops.ops.decode_step import Decoded
from torch_specops.ops.draft_table import new_draft_table
from torch_specops.ops.follow_automaton import follow_automaton
from torch_specops.ops.grammar_invalid_drafts import grammar_invalid_drafts
from torch_specops.ops.grammar_prune_drafts import grammar_prune_drafts
from torch_specops.ops.grammar_reject_drafts import grammar_reject_drafts
from torch_specops.ops.ngram_propose import Proposal, ngram_propose
from torch_specops.ops.prepare_inputs import PassInputs, prepare_inputs
from torch_specops.ops.sample_drafts import Children, sample_drafts
from torch_specops.ops.select_drafts import SelectedDrafts, select_drafts
from torch_specops.ops.spec_info_filter import Filtered, spec_info_filter
from torch_specops.ops.token_logprobs import Logprobs, token_logprobs
from torch_specops.ops.tree_layout import TreeLayout, tree_layout
from torch_specops.ops.tree_propose import ProposedTree, tree_propose
from torch_specops.ops.update_draft_table import update_draft_table_
from torch_specops.ops.verify_drafts import Verified, verify_drafts
from torch_specops.ops.verify_tree import VerifiedTree, verify_tree
from torch_specops.packing import (
    BadWords,
    StopStrings,
    VocabTable,
    cu_rows_from_counts,
    pack_bad_words,
    pack_stop_strings,
    pack_token_ids,
    pack_vocab,
)
from torch_specops.snapshot import Snapshot, snapshot_rows
from torch_specops.spec_info import SpecInfo
from torch_specops.step import Controls, History, Sampling, Stops, decode_step_
from torch_specops.warmup import warmup

__version__ = "0.3.0"

__all__ = [
    "BadWords",
    "BeamCandidates",
    "BeamState",
    "BeamStep",
    "CandidateTree",
    "Children",
    "Committed",
    "Completion",
    "Controls",
    "Decoded",
    "DraftModel",
    "DraftPolicy",
    "Filtered",
    "GenerationError",
    "GrammarPool",
    "History",
    "Logprobs",
    "PassInputs",
    "PoolFullError",
    "PooledGrammar",
    "Proposal",
    "ProposedTree",
    "Sampling",
    "SelectedDrafts",
    "Settings",
    "Snapshot",
    "SpecInfo",
    "Status",
    "StopCheck",
    "StopReason",
    "StopStrings",
    "Stops",
    "TreeLayout",
    "TreePolicy",
    "Verified",
    "VerifiedTree",
    "VocabTable",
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
    "beam_step",
    "check_stop",
    "commit_inputs_",
    "commit_states_",
    "cu_rows_from_counts",
    "decode_step_",
    "follow_automaton",
    "generate",
    "grammar_invalid_drafts",
    "grammar_prune_drafts",
    "grammar_reject_drafts",
    "new_draft_table",
    "ngram_propose",
    "pack_bad_words",
    "pack_stop_strings",
    "pack_token_ids",
    "pack_vocab",
    "prepare_inputs",
    "reference",
    "sample_drafts",
    "select_drafts",
    "snapshot_rows",
    "spec_info_filter",
    "token_logprobs",
    "tree_layout",
    "tree_propose",
    "update_draft_table_",
    "verify_drafts",
    "verify_tree",
    "vocab_table",
    "warmup",
]
