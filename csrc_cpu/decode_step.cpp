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
  const Floats temperature = args.floats("temperature");
  const bool scored = args.find<int64_t>("top_n"), processed = args.flag("processed_logprobs");

  const auto with_request = [&](int64_t b, int64_t p, Span rows, const Tree& tree, auto walk) {
    RequestEditor editor(processors, context, b, p, tree, logits.shape[1]);
    const auto after = [&](int64_t j) { return Row(logits, std::min(rows.first + j + 1, requests.used() - 1)); };
    // Gives the row's result by decide(the processed row), and scores its token.
    const auto on_row = [&](int64_t j, int64_t entry, auto decide) -> RowResult {
      const Row raw(logits, rows.first + j), next = after(j);
      const BlockStats edited = editor.edited(raw, j);
      if (edited.status() != kOk) return {-1, false, edited.status()};
      const float lowest = processors.filtering.lowest_kept(edited, p, next);
      const BlockStats filtered = lowest > -kInf ? editor.filtered(edited, raw, lowest) : edited;
      const RowResult result = decide(filtered);
      if (!scored || entry < 0 || result.status != kOk) return result;
      scores.score(processed ? filtered : edited.row.is_edited() ? BlockStats(raw) : edited,
                   processed ? temperature(p) : 1, result.token, next, entry);
      return result;
    };
    const auto verify_row = [&](int64_t j, Prefix* prefixes, int64_t entry = -1) {
      const int64_t length = context.lengths(context.slot(b));
      return on_row(j, entry, [&](const BlockStats& row) { return verifier(row, b, p, tree, j, length, prefixes); });
    };
    const std::vector<RowResult> settled = verifier.look_ahead(b, p, tree, verify_row);
    walk([&](int64_t j, int64_t entry) {
      if (settled.empty()) return verify_row(j, nullptr, entry);
      return scored && entry >= 0 ? on_row(j, entry, [&](const BlockStats&) { return settled[j]; }) : settled[j];
    });
  };
  finish_step(args, requests, context, bytes_in_rows(logits, requests.used()), with_request);
}

SPECOPS_END_SIMD
