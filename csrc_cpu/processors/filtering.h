// Top-k, top-p and min-p filtering.
#pragma once

#include <cfloat>

#include "../simd/filter_search.h"
#include "../simd/keep.h"

SPECOPS_BEGIN_SIMD
// The smallest finite logit whose weight, relative to the largest logit's, is at least `weight`.
inline float logit_of_weight(double weight, float top, float temperature) {
  const double exact = std::max<double>(top + temperature * std::log(weight), -FLT_MAX);
  const float rounded = static_cast<float>(exact);
  return rounded < exact ? std::nextafter(rounded, kInf) : rounded;
}

class Filtering {
 public:
  Filtering(const Args& args, const Requests& requests)
      : temperature_(args.floats("temperature")),
        top_p_(args.floats("top_p")),
        min_p_(args.floats("min_p")),
        top_k_(args.ints("top_k")) {
    requests.for_each([&](int64_t, int64_t p) {
      check_temperature(temperature_, p);
      for (const Floats* fraction : {&top_p_, &min_p_}) {
        const float value = fraction->value_or(p, 0);
        if (!(value >= 0 && value <= 1)) refuse(fraction->name, "[", p, "] is ", value, " but must be between 0 and 1");
      }
    });
  }
  bool apply_to(int64_t p, const Row& row) const {
    return temperature_(p) >= kGreedyBelow &&
           (by_rank(p, row) || top_p_.value_or(p, 1) < 1 || min_p_.value_or(p, 0) > 0);
  }

  BlockStats stats_of(const Row& row, int64_t p) const {
    return by_rank(p, row) || min_p_.value_or(p, 0) > 0 ? BlockStats(row) : BlockStats::weighed(row, temperature_(p));
  }

  // -inf if nothing is filtered out.
  float lowest_kept(const BlockStats& stats, int64_t p) const {
    return lowest_kept(stats, p, top_p_.value_or(p, 1), min_p_.value_or(p, 0));
  }
  // A bound on it from above, which stricter filters give from the few blocks that hold likely tokens.
  float surely_kept(const BlockStats& stats, int64_t p) const {
    constexpr float kLikely = 0x1p-9f, kPastRounding = 0.999f;
    const float top_p = top_p_.value_or(p, 1);
    return lowest_kept(stats, p, top_p < 1 ? top_p * kPastRounding : 1, std::max(min_p_.value_or(p, 0), kLikely));
  }

 private:
  float lowest_kept(const BlockStats& stats, int64_t p, float top_p, float min_p) const {
    if (!apply_to(p, stats.row)) return -kInf;
    const float temperature = temperature_(p);
    float floor = logit_of_weight(min_p, stats.top, temperature);
    const Scale scale(stats.top, temperature);
    const auto weight_of = [=](F32 logits) { return scale.weight(logits); };
    const bool renormalised = by_rank(p, stats.row) || min_p > 0;
    Candidates& left = Candidates::of_this_thread();
    bool gathered = false;
    if (by_rank(p, stats.row)) {
      const double top_k = static_cast<double>(top_k_(p));
      floor = left.raised_floor(stats, floor, top_k, Once{});
      gathered = left.gather(stats, floor);
      floor = gathered ? left.keep_largest(top_k_(p), floor) : find_threshold(stats, floor, top_k, Once{});
    }
    if (top_p == 1) return floor;
    if (top_p == 0) return stats.top;
    if (gathered || (renormalised && left.gather(stats, floor))) {
      return left.select(top_p * left.weigh(weight_of), stats.top);
    }
    const double mass = stats.mass(scale, renormalised ? floor : -kInf);
    // The logit of which `count` tokens would make up the mass that is filtered out.
    const auto spread_over = [&](double count) {
      return logit_of_weight((1.0 - top_p) * mass / count, stats.top, temperature);
    };
    // That mass lies in no more tokens than there are, and in a language model's row, in about a thousand.
    floor = std::max(floor, spread_over(1.01 * stats.row.size));
    return find_threshold(stats, floor, top_p * mass, weight_of, spread_over(1024));
  }

  bool by_rank(int64_t p, const Row& row) const { return top_k_.value_or(p, 0) > 0 && top_k_(p) < row.size; }

  Floats temperature_, top_p_, min_p_;
  Ints top_k_;
};

inline void ban_below(const Row& row, int64_t block, const float lowest) {
  uint32_t words[kBlockWords] = {};
  row.for_each_vector(block, [&](int i, F32 logits) { words[i / 32] |= lane_bits(logits >= lowest) << i % 32; });
  keep_in_block(row, block, words);
}
SPECOPS_END_SIMD
