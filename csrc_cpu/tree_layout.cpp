#include "core/dispatch.h"
#include "core/tree.h"

namespace specops {

SPECOPS_KERNEL(tree_layout) {
  const Drafts drafts(args);
  const int64_t batch = args.ints("drafts").shape[0], rows = drafts.slots + 1;
  int32_t* depths = args.output("depths");
  bool* mask = args.output<bool>("mask");

  parallel_for(batch, batch * rows * rows, args.threads, [&](int64_t b) {
    const Tree tree = drafts.tree(b, {0, rows});
    bool* const own = mask + b * rows * rows;
    for (int64_t j = 0; j < rows; ++j) {
      depths[b * rows + j] = tree[j].depth;
      tree[j].depth > 0 ? std::copy_n(own + tree[j].parent * rows, rows, own + j * rows)
                        : std::fill_n(own + j * rows, rows, false);
      own[j * rows + j] = true;
    }
  });
}

}  // namespace specops
