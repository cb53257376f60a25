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
  const Verifier verifier(args, requests);
  const Scores scores(args);
  const bool scored = args.find<int64_t>("top_n");

  const auto with_request = [&](int64_t b, int64_t p, Span rows, const Tree& tree, auto walk) {
    RequestEditor editor(processors, context, b, p, tree, logits.shape[1]);
    const auto after = [&](int64_t j) { return Row(logits, std::min(rows.first + j + 1, requests.used() - 1)); };
    const auto verify_row = [&](int64_t j, Prefix* prefixes, int64_t entry = -1) -> RowResult {
      const Row raw(logits, rows.first + j), next = after(j);
      const BlockStats edited = editor.edited(raw, j);
      if (edited.status() != kOk) return {-1, false, edited.status()};
      const float lowest = processors.filtering.lowest_kept(edited, p, next);
      const int64_t length = context.lengths(context.slot(b));
      const RowResult result =
          verifier(lowest > -kInf ? editor.filtered(edited, raw, lowest) : edited, b, p, tree, j, length, prefixes);
      if (scored && entry >= 0 && result.status == kOk)
        scores.score(edited.row.is_edited() ? BlockStats(raw) : edited, result.token, next, entry);
      return result;
    };
    const std::vector<RowResult> settled = verifier.look_ahead(b, p, tree, verify_row);
    walk([&](int64_t j, int64_t entry) {
      if (settled.empty()) return verify_row(j, nullptr, entry);
      if (scored && entry >= 0 && settled[j].status == kOk)
        scores.score(BlockStats(Row(logits, rows.first + j)), settled[j].token, after(j), entry);
      return settled[j];
    });
  };
  finish_step(args, requests, context, bytes_in_rows(logits, requests.used()), with_request);
}

SPECOPS_END_SIMD
