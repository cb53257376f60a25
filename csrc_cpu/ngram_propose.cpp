struct Match {
  int64_t n = 0;     // 0 if there is none.
  int64_t last = 0;  // The position of the occurrence's last token.
};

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

// Tests 64 end positions at once for the tokens that end at `tail`. If those are the history's own, it gives up on the
// rare history whose near misses are long everywhere.
template <class Token>
class GroupSearch {
 public:
  static constexpr int64_t kGroup = 64;

  GroupSearch(const char* history, int64_t length, const Token* tail = nullptr)
      : history_(reinterpret_cast<const Token*>(history)), last_(length - 1), tail_(tail ? tail : history_ + last_) {}

  std::optional<Match> run(int64_t min_n, int64_t max_n, bool latest) const {
    Match best;
    int64_t needed = min_n, rounds = 0;
    for (int64_t done = 0; needed <= max_n; done += kGroup) {
      done = latest ? skip_misses<true>(done, needed) : skip_misses<false>(done, needed);
      if (done >= last_) break;
      const int64_t first = group_start(done, latest);
      // Bit i of `alive`: the n tokens that end at first + i are the history's last n.
      uint64_t alive = equal_at(first, needed - 1);
      int64_t n = 0;
      for (; n < max_n && (alive & equal_at(first, n)); ++n) alive &= equal_at(first, n);
      if (n >= needed) {
        best = {n, first + (latest ? 63 - __builtin_clzll(alive) : __builtin_ctzll(alive))};
        needed = n + 1;
      }
      rounds += n;
      if (needed <= max_n && rounds - best.n > done * kLanesOf<Token> / 48 + 128 && tail_ == history_ + last_) {
        return std::nullopt;
      }
    }
    return best;
  }

 private:
  using V = Vec<Token>;

  // The final group overlaps the one before, which is harmless: only a longer match replaces the best.
  int64_t group_start(int64_t done, bool latest) const {
    return latest ? std::max<int64_t>(last_ - kGroup - done, 0) : std::min(done, last_ - kGroup);
  }

  // The hot loop: passes the groups in which no position matches both ends of the `needed` last tokens.
  template <bool Latest>
  int64_t skip_misses(int64_t done, int64_t needed) const {
    const V near = splat(tail_[0]), far = splat(tail_[1 - needed]);
    for (; done < last_; done += kGroup) {
      const int64_t first = group_start(done, Latest);
      if (first < needed - 1) break;
      const Token* at = history_ + first;
      for (size_t line = 0; line < kGroup * sizeof(Token); line += 64) {
        // As an integer, since it may lie outside the history.
        __builtin_prefetch(reinterpret_cast<void*>(reinterpret_cast<intptr_t>(at) + line + (Latest ? -4096 : 4096)));
      }
      if (any_zero([&](int i) { return (load<V>(at + i) ^ near) | (load<V>(at + i - (needed - 1)) ^ far); })) break;
    }
    return done;
  }

  template <class Difference>
  static bool any_zero(Difference difference) {
    // An unsigned minimum is one instruction only for these.
    if constexpr (kVectorBytes == 64 || (sizeof(Token) == 4 && kVectorBytes == 32)) {
      using Unsigned = Vec<std::make_unsigned_t<Token>>;
      auto least = (Unsigned)difference(0);
      for (int i = kLanesOf<Token>; i < kGroup; i += kLanesOf<Token>) least = smaller(least, (Unsigned)difference(i));
      return lane_bits(least == 0);
    } else {
      auto found = difference(0) == 0;
      for (int i = kLanesOf<Token>; i < kGroup; i += kLanesOf<Token>) found |= difference(i) == 0;
      return lane_bits(found);
    }
  }

  // Bit i: the token `depth` before position first + i is the one `depth` before the last.
  uint64_t equal_at(int64_t first, int64_t depth) const {
    const int64_t before_start = std::max<int64_t>(depth - first, 0);
    if (before_start >= kGroup) return 0;
    const Token* at = history_ + (first - depth + before_start);
    const V wanted = splat(tail_[-depth]);
    uint64_t bits = 0;
    for (int i = 0; i < kGroup; i += kLanesOf<Token>) bits |= uint64_t{lane_bits(load<V>(at + i) == wanted)} << i;
    return bits << before_start;
  }

  const Token* history_;
  int64_t last_;
  const Token* tail_;
};

template <class Token>
Match longest_match(const Ints& tokens, int64_t slot, int64_t length, int64_t min_n, int64_t max_n, bool latest) {
  max_n = std::min(max_n, length - 1);
  if (max_n < min_n) return {};
  if (tokens.steps[1] == sizeof(Token) && length > GroupSearch<Token>::kGroup) {
    if (const auto match = GroupSearch<Token>(tokens.address(slot), length).run(min_n, max_n, latest)) return *match;
  }
  return match_linearly<Token>(tokens.address(slot), tokens.steps[1], length, min_n, max_n, latest);
}

void ngram_propose(const Args& args) {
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
