#include "core/dispatch.h"
#include "core/tree.h"
#include "processors/min_tokens.h"

SPECOPS_BEGIN_SIMD
SPECOPS_KERNEL(apply_min_tokens_) {
  const Floats logits = args.floats("logits");
  const Ints num_generated = args.ints("num_generated");
  const Requests requests(args, logits, num_generated);
  const Drafts drafts(args);
  const MinTokens rule(args, requests);
  int64_t bytes = 0;
  requests.for_each([&](int64_t b, int64_t p) {
    const Span rows = requests.sampling(b);
    drafts.check(b, rows);
    const int64_t below = std::min(rows.count, rule.missing(p, num_generated.count(p)));
    if (args.check_only || below == 0) return;
    // Only rows that a grammar has masked are scanned, and only those are worth more threads.
    bytes += Row(logits, rows.first).get(0) == -kInf ? bytes_in_rows(logits, below) / 16 : 128 * below;
  });
  if (args.check_only) return;

  requests.for_each_in_parallel(bytes, args.threads, [&](int64_t b, int64_t p, Span rows) {
    if (rule.missing(p, num_generated(p)) == 0) return;
    const Tree tree = drafts.tree(b, rows);
    for (int64_t j = 0; j < rows.count; ++j) {
      const Row row(logits, rows.first + j);
      rule.for_each_ban(row, p, num_generated(p), tree[j].depth, [&](int64_t token) { row.ban(token); });
    }
  });
}

SPECOPS_END_SIMD
