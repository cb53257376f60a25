#include "core/dispatch.h"
#include "processors/grammar_bitmask.h"
#include "simd/keep.h"

SPECOPS_BEGIN_SIMD
SPECOPS_KERNEL(apply_grammar_bitmask_) {
  const Floats logits = args.floats("logits");
  const Requests requests(args, logits, logits);
  const Grammar grammar(args, requests);
  if (args.check_only) return;

  for_each_sampling_row(requests, logits, args.threads, [&](int64_t b, int64_t j, const Row row) {
    if (!grammar.applies_to(b, j)) return;
    grammar.for_each_run(b, j, row.blocks(), [&](int64_t first, int64_t count, const uint32_t* words) {
      first == 0 ? keep_in_row(row, count, words) : keep_in_block(row, first, words);
    });
  });
}

SPECOPS_END_SIMD
