"""Speculative decoding's small routines as `torch.ops.specops` ops. Importing this package registers them."""

from typing import TYPE_CHECKING

# torch comes first so that the host kernels share its OpenMP runtime.
import torch  # noqa: F401

from torch_specops import reference as reference
from torch_specops.beam_search import BeamState as BeamState
from torch_specops.beam_search import BeamStep as BeamStep
from torch_specops.beam_search import beam_step as beam_step
from torch_specops.candidate_tree import CandidateTree as CandidateTree
from torch_specops.decoding import Chunk as Chunk
from torch_specops.decoding import Completion as Completion
from torch_specops.decoding import DraftModel as DraftModel
from torch_specops.decoding import DraftPolicy as DraftPolicy
from torch_specops.decoding import GenerationError as GenerationError
from torch_specops.decoding import Settings as Settings
from torch_specops.decoding import TreePolicy as TreePolicy
from torch_specops.decoding import generate as generate
from torch_specops.decoding import stream as stream
from torch_specops.enums import Status as Status
from torch_specops.enums import StopReason as StopReason
from torch_specops.grammar_pool import GrammarPool as GrammarPool
from torch_specops.grammar_pool import PooledGrammar as PooledGrammar
from torch_specops.grammar_pool import PoolFullError as PoolFullError
from torch_specops.integrations.transformers import vocab_table as vocab_table
from torch_specops.ops._processors import apply_allowed_tokens_ as apply_allowed_tokens_
from torch_specops.ops._processors import apply_bad_words_ as apply_bad_words_
from torch_specops.ops._processors import apply_grammar_bitmask_ as apply_grammar_bitmask_
from torch_specops.ops._processors import apply_logit_bias_ as apply_logit_bias_
from torch_specops.ops._processors import apply_min_tokens_ as apply_min_tokens_
from torch_specops.ops._processors import apply_penalties_ as apply_penalties_
from torch_specops.ops._processors import apply_thinking_budget_ as apply_thinking_budget_
from torch_specops.ops._processors import apply_top_k_top_p_ as apply_top_k_top_p_
from torch_specops.ops.decode_step import Decoded as Decoded
from torch_specops.ops.draft_table import new_draft_table as new_draft_table
from torch_specops.ops.drafting import Children as Children
from torch_specops.ops.drafting import Proposal as Proposal
from torch_specops.ops.drafting import SelectedDrafts as SelectedDrafts
from torch_specops.ops.drafting import TreeLayout as TreeLayout
from torch_specops.ops.drafting import ngram_propose as ngram_propose
from torch_specops.ops.drafting import sample_drafts as sample_drafts
from torch_specops.ops.drafting import select_drafts as select_drafts
from torch_specops.ops.drafting import tree_layout as tree_layout
from torch_specops.ops.grammars import automaton_masks as automaton_masks
from torch_specops.ops.grammars import follow_automaton as follow_automaton
from torch_specops.ops.grammars import grammar_invalid_drafts as grammar_invalid_drafts
from torch_specops.ops.grammars import grammar_prune_drafts as grammar_prune_drafts
from torch_specops.ops.grammars import grammar_reject_drafts as grammar_reject_drafts
from torch_specops.ops.state import Committed as Committed
from torch_specops.ops.state import Filtered as Filtered
from torch_specops.ops.state import PassInputs as PassInputs
from torch_specops.ops.state import append_tokens_ as append_tokens_
from torch_specops.ops.state import commit_inputs_ as commit_inputs_
from torch_specops.ops.state import commit_states_ as commit_states_
from torch_specops.ops.state import prepare_inputs as prepare_inputs
from torch_specops.ops.state import spec_info_filter as spec_info_filter
from torch_specops.ops.token_logprobs import Logprobs as Logprobs
from torch_specops.ops.token_logprobs import token_logprobs as token_logprobs
from torch_specops.ops.tree_propose import ProposedTree as ProposedTree
from torch_specops.ops.tree_propose import tree_propose as tree_propose
from torch_specops.ops.update_draft_table import update_draft_table_ as update_draft_table_
from torch_specops.ops.verification import BeamCandidates as BeamCandidates
from torch_specops.ops.verification import StopCheck as StopCheck
from torch_specops.ops.verification import Verified as Verified
from torch_specops.ops.verification import VerifiedTree as VerifiedTree
from torch_specops.ops.verification import beam_candidates as beam_candidates
from torch_specops.ops.verification import check_stop as check_stop
from torch_specops.ops.verification import verify_drafts as verify_drafts
from torch_specops.ops.verification import verify_tree as verify_tree
from torch_specops.packing import BadWords as BadWords
from torch_specops.packing import StopStrings as StopStrings
from torch_specops.packing import VocabTable as VocabTable
from torch_specops.packing import cu_rows_from_counts as cu_rows_from_counts
from torch_specops.packing import pack_bad_words as pack_bad_words
from torch_specops.packing import pack_stop_strings as pack_stop_strings
from torch_specops.packing import pack_token_ids as pack_token_ids
from torch_specops.packing import pack_vocab as pack_vocab
from torch_specops.snapshot import Snapshot as Snapshot
from torch_specops.snapshot import snapshot_rows as snapshot_rows
from torch_specops.spec_info import SpecInfo as SpecInfo
from torch_specops.step import Controls as Controls
from torch_specops.step import History as History
from torch_specops.step import Sampling as Sampling
from torch_specops.step import Stops as Stops
from torch_specops.step import decode_step_ as decode_step_
from torch_specops.warmup import warmup as warmup

__version__ = "0.3.0"

# For `help` and `import *`. A type checker takes each `name as name` for an export, and cannot read a computed list.
if not TYPE_CHECKING:
    __all__ = ["reference", *(name for name, value in globals().items() if callable(value))]
