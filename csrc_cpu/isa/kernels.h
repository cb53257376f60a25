// Every kernel, compiled once for each instruction set inside that set's namespace.
namespace {

#include "../simd/vector.h"
#include "../simd/math.h"
#include "../simd/row.h"
#include "../simd/keep.h"
#include "../simd/profile.h"
#include "../simd/noise.h"
#include "../simd/threshold.h"

#include "../append_tokens.cpp"
#include "../apply_allowed_tokens.cpp"
#include "../apply_bad_words.cpp"
#include "../apply_grammar_bitmask.cpp"
#include "../apply_logit_bias.cpp"
#include "../apply_min_tokens.cpp"
#include "../apply_penalties.cpp"
#include "../apply_top_k_top_p.cpp"
#include "../beam_candidates.cpp"
#include "../check_stop.cpp"
#include "../grammar_invalid_drafts.cpp"
#include "../grammar_reject_drafts.cpp"
#include "../ngram_propose.cpp"
#include "../spec_info_filter.cpp"
#include "../token_logprobs.cpp"
#include "../verify_drafts.cpp"

}  // namespace

void run(std::string_view op, const Args& args) {
  if (op == "append_tokens_") return append_tokens_(args);
  if (op == "apply_allowed_tokens_") return apply_allowed_tokens_(args);
  if (op == "apply_bad_words_") return apply_bad_words_(args);
  if (op == "apply_grammar_bitmask_") return apply_grammar_bitmask_(args);
  if (op == "apply_logit_bias_") return apply_logit_bias_(args);
  if (op == "apply_min_tokens_") return apply_min_tokens_(args);
  if (op == "apply_penalties_") return apply_penalties_(args);
  if (op == "apply_top_k_top_p_") return apply_top_k_top_p_(args);
  if (op == "beam_candidates") return beam_candidates(args);
  if (op == "check_stop") return check_stop(args);
  if (op == "grammar_invalid_drafts") return grammar_invalid_drafts(args);
  if (op == "grammar_reject_drafts") return grammar_reject_drafts(args);
  if (op == "ngram_propose") return ngram_propose(args);
  if (op == "spec_info_filter") return spec_info_filter(args);
  if (op == "token_logprobs") return token_logprobs(args);
  if (op == "verify_drafts") return verify_drafts(args);
  throw std::logic_error("there is no host kernel for " + std::string(op));
}
