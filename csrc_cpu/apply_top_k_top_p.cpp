#include "core/dispatch.h"
#include "processors/filtering.h"

SPECOPS_BEGIN_SIMD
SPECOPS_KERNEL(apply_top_k_top_p_) {
  const Floats logits = args.floats("logits");
  const Requests requests(args, logits, args.floats("temperature"));
  const Filtering filtering(args, requests);
  if (args.check_only) return;

  for_each_sampling_row(requests, logits, args.threads, [&](int64_t b, int64_t, const Row row) {
    const int64_t p = requests.param_slot(b);
    if (!filtering.apply_to(p, row)) return;
    const BlockStats stats = filtering.stats_of(row, p);
    if (stats.status() != kOk) return;
    const float lowest = filtering.lowest_kept(stats, p);
    constexpr uint32_t kNone[kBlockWords] = {};
    for (int64_t block = 0; block < row.blocks(); ++block) {
      if (stats.block_max[block] == -kInf) continue;
      stats.block_max[block] < lowest ? keep_in_block(row, block, kNone) : ban_below(row, block, lowest);
    }
  });
}

SPECOPS_END_SIMD
