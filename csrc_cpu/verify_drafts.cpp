#include "core/dispatch.h"
#include "simd/sample_and_verify.h"

SPECOPS_BEGIN_SIMD
// Only the rows on the accepted path are read, unless block verification looks ahead.
SPECOPS_KERNEL(verify_drafts) {
  const Floats logits = args.floats("logits");
  const Ints seq_lens = args.ints("seq_lens");
  const Requests requests(args, logits, args.ints("seeds"));
  const Drafts drafts(args);
  requests.for_each([&](int64_t b, int64_t) {
    drafts.check(b, requests.sampling(b));
    seq_lens.count(b, INT32_MAX);
  });
  const Verifier verifier(args, requests);
  if (args.check_only) return;

  int32_t *new_tokens = args.filled("new_tokens", -1), *num_new = args.filled("num_new", 0);
  int32_t *status = args.filled("status", 0), *path = args.declared("path") ? args.filled("path", -1) : nullptr;
  const int64_t bytes = bytes_in_rows(logits, requests.used());
  requests.for_each_in_parallel(bytes, args.threads, [&](int64_t b, int64_t p, Span rows) {
    const Tree tree = drafts.tree(b, rows);
    const auto verify_row = [&](int64_t j, Prefix* prefixes) {
      return verifier(BlockStats(Row(logits, rows.first + j)), b, p, tree, j, seq_lens(b), prefixes);
    };
    const std::vector<RowResult> settled = verifier.look_ahead(b, p, tree, verify_row);
    for (int64_t j = 0; j >= 0;) {
      const RowResult result = settled.empty() ? verify_row(j, nullptr) : settled[j];
      if ((status[b] = result.status) != kOk) return;
      const int64_t entry = b * (drafts.slots + 1) + num_new[b]++;
      new_tokens[entry] = static_cast<int32_t>(result.token);
      if (path) path[entry] = static_cast<int32_t>(j);
      j = result.goes_on ? tree.child(j, result.token) : -1;
    }
  });
}

SPECOPS_KERNEL(verify_tree) { verify_drafts(args); }

SPECOPS_END_SIMD
