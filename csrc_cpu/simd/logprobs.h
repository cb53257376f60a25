// A token's logprob and rank, and a row's likeliest tokens.
#pragma once

#include <cfloat>

#include "../core/leaders.h"
#include "filter_search.h"

SPECOPS_BEGIN_SIMD
inline int32_t rank_of(const BlockStats& stats, const float logit) {
  I32 larger_ones{};
  for (int64_t block = 0; block < stats.row.blocks(); ++block) {
    if (stats.block_max[block] <= logit) continue;
    stats.row.for_each_vector(block, [&](int, F32 logits) { larger_ones -= logits > logit; });
  }
  return 1 + reduce<int32_t>(larger_ones, [](auto a, auto b) { return a + b; });
}

// A greedy request is scored at a temperature of 1.
inline float for_softmax(float temperature) { return temperature < kGreedyBelow ? 1 : temperature; }

struct Likely {
  float score;
  int32_t token;
};

inline std::vector<Likely> likeliest(const BlockStats& stats, int64_t count) {
  if (count == 0) return {};
  const float floor = find_threshold(stats, -FLT_MAX, static_cast<double>(count), Once{});
  Leaders<Likely> leaders(count);
  for (int64_t block = 0; block < stats.row.blocks(); ++block) {
    if (stats.block_max[block] < floor || stats.block_max[block] <= leaders.bar()) continue;
    stats.row.for_each_selected(
        block, [=](F32 logits) { return logits >= floor; },
        [&](int64_t token, float logit) { leaders.offer({logit, static_cast<int32_t>(token)}); });
  }
  return std::move(leaders.entries);
}

// The four outputs of logprobs, which start as padding.
class Scores {
 public:
  explicit Scores(const Args& args)
      : logprobs_(args.filled("token_logprobs", 0.f)),
        top_logprobs_(args.filled("top_logprobs", -kInf)),
        ranks_(args.filled("ranks", -1)),
        top_ids_(args.filled("top_ids", -1)),
        top_n_(args.get<Tensor>("top_ids").shape[2]) {}

  void score(const BlockStats& stats, float temperature, int64_t token, int64_t entry) const {
    logprobs_[entry] = std::numeric_limits<float>::quiet_NaN();
    if (stats.status() != kOk) return;
    temperature = for_softmax(temperature);
    const double log_mass = std::log(stats.mass(Scale(stats.top, temperature)));
    const auto logprob = [&](double logit) { return static_cast<float>((logit - stats.top) / temperature - log_mass); };
    logprobs_[entry] = logprob(stats.row.get(token));
    ranks_[entry] = rank_of(stats, stats.row.get(token));
    int64_t place = entry * top_n_;
    for (const Likely& likely : likeliest(stats, top_n_)) {
      top_ids_[place] = likely.token;
      top_logprobs_[place++] = logprob(likely.score);
    }
  }

 private:
  float *logprobs_, *top_logprobs_;
  int32_t *ranks_, *top_ids_;
  int64_t top_n_;
};
SPECOPS_END_SIMD
