#include "core/batch.h"
#include "core/dispatch.h"

namespace specops {

SPECOPS_KERNEL(grammar_invalid_drafts) {
  const int64_t num_rows = args.integer("num_rows");
  const Rows rows(args, num_rows);
  const Ints num_acceptable = args.ints("num_acceptable");
  bool* invalid = args.output<bool>("invalid");

  std::fill_n(invalid, num_rows, false);
  parallel_for(rows.batch(), rows.batch() * 64, args.threads, [&](int64_t b) {
    const Span own = rows.sampling(b);
    if (own.count == 0) return;
    for (int64_t j = own.count - 1, limit = num_acceptable.count(b); j > limit; --j) invalid[own.first + j] = true;
  });
}

}  // namespace specops
