#include "core/batch.h"
#include "core/dispatch.h"

namespace specops {

// Which mask rows are needed shows only during the walk, so it also runs when only checking.
SPECOPS_KERNEL(grammar_reject_drafts) {
  const Ints drafts = args.ints("drafts"), grammar_drafts = args.ints("grammar_drafts");
  const Ints bitmask = args.ints("bitmask"), mask_starts = args.ints("mask_starts");
  const int64_t batch = drafts.shape[0], k = drafts.shape[1];
  int32_t* num_acceptable = args.output("num_acceptable");

  parallel_for(batch, batch * k * 64, args.threads, [&](int64_t b) {
    const int64_t start = mask_starts(b);
    int64_t j = start < 0 ? k : 0;
    for (; j < k; ++j) {
      const int64_t draft = drafts(b, j);
      if (draft < 0 || draft != grammar_drafts(b, j)) break;
      check_mask_row(bitmask, b, start, j);
      if (!mask_allows(bitmask, start + j, draft)) break;
    }
    num_acceptable[b] = static_cast<int32_t>(j);
  });
}

}  // namespace specops
