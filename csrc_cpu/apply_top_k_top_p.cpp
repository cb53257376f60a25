#include "core/dispatch.h"
#include "processors/filtering.h"

SPECOPS_BEGIN_SIMD
SPECOPS_KERNEL(apply_top_k_top_p_) {
  const Floats logits = args.floats("logits");
  const Requests requests(args, logits, args.floats("temperature"));
  const Filtering filtering(args, requests);
  if (args.check_only) return;

  for_each_sampling_row(requests, logits, args.threads, [&](int64_t b, int64_t j, const Row row) {
    if (!filtering.apply_to(requests.param_slot(b), row)) return;
    const BlockStats stats(row);
    if (stats.status() != kOk) return;
    const Row next(logits, std::min(requests.sampling(b).first + j + 1, requests.used() - 1));
    const float lowest = filtering.lowest_kept(stats, requests.param_slot(b), next);
    constexpr uint32_t kNone[kBlockWords] = {};
    for (int64_t block = 0; block < row.blocks(); ++block) {
      if (stats.block_max[block] == -kInf) continue;
      stats.block_max[block] < lowest ? keep_in_block(row, block, kNone) : ban_below(row, block, lowest);
    }
  });
}

SPECOPS_END_SIMD
