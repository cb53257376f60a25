#include "core/dispatch.h"
#include "processors/bad_words.h"

namespace specops {

SPECOPS_KERNEL(apply_bad_words_) {
  const Floats logits = args.floats("logits");
  const Requests requests(args, logits, args.ints("word_tokens"));
  const Context context(args, requests);
  const BadWords words(args, requests, context, context.prompt_lengths);
  if (args.check_only) return;

  requests.for_each_in_parallel(words.bytes, args.threads, [&](int64_t b, int64_t p, Span rows) {
    const auto ban = [&](int64_t j, int64_t token) {
      write_float(logits.address(rows.first + j, token), logits.dtype, -kInf);
    };
    words.for_each_ban(context.slot(b), p, context.drafts.tree(b, rows), {0, rows.count}, logits.shape[1], ban);
  });
}

}  // namespace specops
