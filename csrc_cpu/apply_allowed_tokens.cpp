#include "core/dispatch.h"
#include "processors/allowed_tokens.h"
#include "simd/keep.h"

SPECOPS_BEGIN_SIMD
SPECOPS_KERNEL(apply_allowed_tokens_) {
  const Floats logits = args.floats("logits");
  const Requests requests(args, logits, args.ints("token_ids"));
  const AllowedTokens allowed(args.ints("token_ids"), args.ints("num_ids"), requests);
  if (args.check_only) return;

  for_each_sampling_row(requests, logits, args.threads, [&](int64_t b, int64_t, const Row row) {
    const std::vector<uint32_t> words = allowed.mask(requests.param_slot(b), row.size);
    if (!words.empty()) keep_in_row(row, row.blocks(), words.data());
  });
}

SPECOPS_END_SIMD
