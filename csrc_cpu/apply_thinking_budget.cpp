#include "core/dispatch.h"
#include "processors/thinking_budget.h"
#include "simd/keep.h"

SPECOPS_BEGIN_SIMD
SPECOPS_KERNEL(apply_thinking_budget_) {
  const Floats logits = args.floats("logits");
  const Requests requests(args, logits, args.ints("thinking_budget"));
  const History history(args);
  const Drafts drafts(args);
  int64_t bytes = 0;
  requests.for_each([&](int64_t b, int64_t) {
    bytes += 4 * history.length(history.slot(b));
    drafts.check(b, requests.sampling(b));
  });
  const Thinking::Tables tables(args, requests, history, logits.shape[1]);
  if (args.check_only) return;

  requests.for_each_in_parallel(bytes, args.threads, [&](int64_t b, int64_t p, Span rows) {
    const Tree tree = drafts.tree(b, rows);
    const Thinking thinking(tables, history.slot(b), p, tree);
    for (int64_t j = 0; j < rows.count; ++j) {
      if (const int64_t token = thinking.forced(j); token >= 0) {
        const Row row(logits, rows.first + j);
        ban_all(row);
        row.set(token, 0.f);
      }
    }
  });
}

SPECOPS_END_SIMD
