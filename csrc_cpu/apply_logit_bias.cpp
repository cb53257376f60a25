#include "core/dispatch.h"
#include "processors/logit_bias.h"

SPECOPS_BEGIN_SIMD
SPECOPS_KERNEL(apply_logit_bias_) {
  const Floats logits = args.floats("logits");
  const Requests requests(args, logits, args.ints("token_ids"));
  const Biases biases(args.ints("token_ids"), args.floats("bias"), args.ints("num_ids"), requests, logits.shape[1]);
  if (args.check_only) return;

  requests.for_each_in_parallel(biases.bytes, args.threads, [&](int64_t, int64_t p, Span rows) {
    for (int64_t j = 0; j < rows.count; ++j) {
      const Row row(logits, rows.first + j);
      biases.for_each(p, [&](int64_t token, float bias) { Biases::add(row, token, bias); });
    }
  });
}

SPECOPS_END_SIMD
