// Every kernel, compiled once for each instruction set inside that set's namespace.
namespace {

#include "../simd/vector.h"
#include "../simd/math.h"
#include "../simd/row.h"
#include "../simd/keep.h"
#include "../simd/profile.h"
#include "../simd/noise.h"
#include "../simd/threshold.h"
#include "../simd/judge.h"

#include "../append_tokens.cpp"
#include "../apply_allowed_tokens.cpp"
#include "../apply_bad_words.cpp"
#include "../apply_grammar_bitmask.cpp"
#include "../apply_logit_bias.cpp"
#include "../apply_min_tokens.cpp"
#include "../apply_penalties.cpp"
#include "../apply_thinking_budget.cpp"
#include "../apply_top_k_top_p.cpp"
#include "../beam_candidates.cpp"
#include "../check_stop.cpp"
#include "../few_rows_linear.cpp"
#include "../grammar_invalid_drafts.cpp"
#include "../grammar_prune_drafts.cpp"
#include "../grammar_reject_drafts.cpp"
#include "../ngram_propose.cpp"
#include "../spec_info_filter.cpp"
#include "../token_logprobs.cpp"
#include "../tree_layout.cpp"
#include "../verify_drafts.cpp"
// These are made of the others' rules.
#include "../draft_table.h"
#include "../tree_propose.cpp"
#include "../update_draft_table.cpp"
#include "../editor.h"
#include "../decode_step.cpp"
#include "../sample_drafts.cpp"
#include "../shard_stages.cpp"

}  // namespace

std::vector<Kernel> kernels() {
  return {
      SPECOPS_KERNEL(append_tokens_),
      SPECOPS_KERNEL(apply_allowed_tokens_),
      SPECOPS_KERNEL(apply_bad_words_),
      SPECOPS_KERNEL(apply_grammar_bitmask_),
      SPECOPS_KERNEL(apply_logit_bias_),
      SPECOPS_KERNEL(apply_min_tokens_),
      SPECOPS_KERNEL(apply_penalties_),
      SPECOPS_KERNEL(apply_thinking_budget_),
      SPECOPS_KERNEL(apply_top_k_top_p_),
      SPECOPS_KERNEL(beam_candidates),
      SPECOPS_KERNEL(check_stop),
      SPECOPS_KERNEL(decode_step_),
      SPECOPS_KERNEL(draw_bids),
      SPECOPS_KERNEL(edit_shard),
      SPECOPS_KERNEL(few_rows_linear),
      SPECOPS_KERNEL(finish_shards_),
      SPECOPS_KERNEL(grammar_invalid_drafts),
      SPECOPS_KERNEL(grammar_prune_drafts),
      SPECOPS_KERNEL(grammar_reject_drafts),
      SPECOPS_KERNEL(ngram_propose),
      SPECOPS_KERNEL(sample_drafts),
      SPECOPS_KERNEL(spec_info_filter),
      SPECOPS_KERNEL(token_logprobs),
      SPECOPS_KERNEL(tree_layout),
      SPECOPS_KERNEL(tree_propose),
      SPECOPS_KERNEL(update_draft_table_),
      SPECOPS_KERNEL(verify_drafts),
      SPECOPS_KERNEL(verify_tree),
      SPECOPS_KERNEL(weigh_above),
  };
}
