// The vector search of a history for the longest earlier occurrence of some last tokens.
#pragma once

#include "vector.h"

SPECOPS_BEGIN_SIMD
struct Match {
  int64_t n = 0;     // 0 if there is none.
  int64_t last = 0;  // The position of the occurrence's last token.
};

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
SPECOPS_END_SIMD
