#include "core/batch.h"
#include "core/dispatch.h"
#include "simd/ngram_search.h"

SPECOPS_BEGIN_SIMD
// Knuth-Morris-Pratt over the reversed history: linear on any input and with any stride, but scalar.
template <class Token>
Match match_linearly(const char* history, int64_t step, int64_t length, int64_t min_n, int64_t max_n, bool latest) {
  const auto back = [=](int64_t i) { return read<Token>(history + (length - 1 - i) * step); };
  int16_t border[1024];
  border[0] = 0;
  Match best;
  for (int64_t i = 1, n = 0, needed = min_n; i < length; ++i) {
    const Token token = back(i);
    while (n > 0 && back(n) != token) n = border[n - 1];
    n += back(n) == token;
    if (i < max_n) border[i] = static_cast<int16_t>(n);
    if (n < needed) continue;
    best = {n, length - 2 - i + n};
    needed = n + latest;
    if (n == max_n) {
      if (latest) break;
      // While the history keeps the match's period, each period holds an earlier occurrence.
      const int64_t period = n - border[n - 1];
      int64_t end = i + 1;
      while (end < length && back(end) == back(end - period)) ++end;
      if (end - i > period) i += (end - 1 - i) / period * period;
      best.last = length - 2 - i + n;
      n -= period;
    }
  }
  return best;
}

template <class Token>
Match longest_match(const Ints& tokens, int64_t slot, int64_t length, int64_t min_n, int64_t max_n, bool latest) {
  max_n = std::min(max_n, length - 1);
  if (max_n < min_n) return {};
  if (tokens.steps[1] == sizeof(Token) && length > GroupSearch<Token>::kGroup) {
    if (const auto match = GroupSearch<Token>(tokens.address(slot), length).run(min_n, max_n, latest)) return *match;
  }
  return match_linearly<Token>(tokens.address(slot), tokens.steps[1], length, min_n, max_n, latest);
}

SPECOPS_KERNEL(ngram_propose) {
  const History history(args);
  const Ints max_drafts = args.ints("max_drafts");
  const int64_t min_n = args.integer("min_n"), max_n = args.integer("max_n"), k = args.integer("k");
  const int64_t* max_len = args.find<int64_t>("max_len");
  const double* drafts_per_match = args.find<double>("drafts_per_match");
  const bool latest = args.flag("latest"), periodic = args.flag("periodic");
  const int64_t batch = args.get<Tensor>("num_drafts").shape[0];
  int32_t *drafts = args.output("drafts"), *num_drafts = args.output("num_drafts");

  int64_t total = 0;
  for (int64_t b = 0; b < batch; ++b) total += history.slot(b) < 0 ? 0 : history.length(history.slot(b));
  if (args.check_only) return;

  const auto search = history.tokens.dtype == DType::i32 ? longest_match<int32_t> : longest_match<int64_t>;
  std::fill_n(drafts, batch * k, -1);
  parallel_for(batch, total * 4, args.threads, [&](int64_t b) {
    num_drafts[b] = 0;
    const int64_t slot = history.slot(b);
    if (slot < 0) return;
    const int64_t length = history.lengths(slot);
    int64_t count = std::min({k, max_drafts.value_or(b, k), max_len ? *max_len - length - 1 : k});
    if (count <= 0) return;
    const Match match = search(history.tokens, slot, length, min_n, max_n, latest);
    if (match.n == 0) return;
    if (!periodic) count = std::min(count, length - 1 - match.last);
    if (drafts_per_match) {
      count = std::min(count, static_cast<int64_t>(static_cast<float>(*drafts_per_match) * match.n));
    }
    for (int64_t j = 0, from = match.last + 1; j < count; ++j, from = from + 1 < length ? from + 1 : match.last + 1) {
      drafts[b * k + j] = static_cast<int32_t>(history.tokens(slot, from));
    }
    num_drafts[b] = static_cast<int32_t>(count);
  });
}

SPECOPS_END_SIMD
