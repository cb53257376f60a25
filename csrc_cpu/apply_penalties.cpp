#include "core/dispatch.h"
#include "processors/penalties.h"

SPECOPS_BEGIN_SIMD
SPECOPS_KERNEL(apply_penalties_) {
  const Floats logits = args.floats("logits");
  const Penalties::Tables tables(args);
  const Requests requests(args, logits,
                          tables.repetition  ? tables.repetition
                          : tables.frequency ? tables.frequency
                                             : tables.presence);
  const Context context(args, requests);
  int64_t bytes = 0;
  requests.for_each([&](int64_t b, int64_t p) {
    tables.check(p);
    bytes += 64 * context.lengths(context.slot(b)) * requests.sampling(b).count;
  });
  if (args.check_only) return;

  requests.for_each_in_parallel(bytes, args.threads, [&](int64_t b, int64_t p, Span rows) {
    const Tree tree = context.drafts.tree(b, rows);
    Penalties penalties(tables, p, context, context.slot(b), tree, logits.shape[1]);
    for (int64_t j = 0; penalties.are_on() && j < rows.count; ++j) {
      if (tree[j].depth < 0) continue;
      const Row row(logits, rows.first + j);
      penalties.move_to(j);
      penalties.apply(row, 0, row.blocks());
    }
  });
}

SPECOPS_END_SIMD
