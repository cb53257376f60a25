#include "core/dispatch.h"
#include "core/tree.h"

namespace specops {

// Which mask rows are needed shows only during the walk, so it also runs when only checking.
SPECOPS_KERNEL(grammar_prune_drafts) {
  const Drafts drafts(args);
  const Ints grammar_drafts = args.ints("grammar_drafts");
  const Ints bitmask = args.ints("bitmask"), mask_starts = args.ints("mask_starts");
  const int64_t batch = grammar_drafts.shape[0], k = drafts.slots;

  int32_t* const pruned = args.output("pruned");
  parallel_for(batch, batch * k * 64, args.threads, [&](int64_t b) {
    const Tree tree = drafts.tree(b, {0, k + 1});
    const int64_t start = mask_starts(b);
    int32_t* const own = pruned + b * k;
    for (int64_t i = 0; i < k; ++i) {
      const int64_t draft = tree[i + 1].token, row = tree[i + 1].parent;
      bool stays = draft >= 0;
      if (stays && start >= 0) {
        stays = draft == grammar_drafts(b, i) && (row == 0 || own[row - 1] >= 0);
        if (stays) check_mask_row(bitmask, b, start, row);
        stays = stays && mask_allows(bitmask, start + row, draft);
      }
      own[i] = stays ? static_cast<int32_t>(std::min<int64_t>(draft, INT32_MAX)) : -1;
    }
  });
}

}  // namespace specops
