#include "core/dispatch.h"
#include "core/finish_step.h"
#include "processors/editor.h"
#include "simd/logprobs.h"
#include "simd/sample_and_verify.h"

SPECOPS_BEGIN_SIMD
// Only the rows on the accepted path are edited, filtered or scored, unless block verification looks ahead.
SPECOPS_KERNEL(decode_step_) {
  const Floats logits = args.floats("logits");
  const Requests requests(args, logits, args.ints("seeds"));
  const Context context(args, requests);
  const LogitsProcessors processors(args, requests, context, logits.shape[1]);
  const Filtering& filtering = processors.filtering;
  const Verifier verifier(args, requests);
  const Scores scores(args);
  const Floats temperature = args.floats("temperature");
  const bool scored = args.find<int64_t>("top_n"), processed = args.flag("processed_logprobs");

  const auto with_request = [&](int64_t b, int64_t p, Span rows, const Tree& tree, auto walk) {
    RequestEditor editor(processors, context, b, p, tree, logits.shape[1]);
    const int64_t length = context.lengths(context.slot(b));
    // Gives the row's result, unless that is settled, and scores its token.
    const auto on_row = [&](int64_t j, int64_t entry, Prefix* prefixes, std::optional<RowResult> result) -> RowResult {
      const Row raw(logits, rows.first + j);
      const bool scores_filtered = scored && entry >= 0 && processed;
      std::optional<BlockStats> weighed;
      if (scored && entry >= 0 && !processed) weighed.emplace(BlockStats::weighed(raw, 1));
      if (!result || scores_filtered) {
        const BlockStats edited = editor.edited(raw, j, weighed);
        if (edited.status() != kOk) return {-1, false, edited.status()};
        if (!scores_filtered && verifier.draws_plainly() && filtering.apply_to(p, raw)) {
          result = verifier.if_sure(edited, filtering.surely_kept(edited, p), b, p, tree[j], length);
        }
        if (!result || scores_filtered) {
          const BlockStats filtered = editor.filtered(edited, raw, filtering.lowest_kept(edited, p));
          if (!result) result = verifier(filtered, b, p, tree, j, length, prefixes);
          if (scores_filtered && result->status == kOk) scores.score(filtered, temperature(p), result->token, entry);
        }
      }
      if (weighed && result->status == kOk) scores.score(*weighed, 1, result->token, entry);
      return *result;
    };
    const auto look_at = [&](int64_t j, Prefix* prefixes) { return on_row(j, -1, prefixes, std::nullopt); };
    const std::vector<RowResult> settled = verifier.look_ahead(b, p, tree, look_at);
    walk([&](int64_t j, int64_t entry) {
      return on_row(j, entry, nullptr, settled.empty() ? std::nullopt : std::optional(settled[j]));
    });
  };
  finish_step(args, requests, context, bytes_in_rows(logits, requests.used()), with_request);
}

SPECOPS_END_SIMD
