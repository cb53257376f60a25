// Finds the smallest logit whose strictly larger logits weigh less than a target, by quickselect.
// With weights of 1 that is the top-k threshold, and with probabilities the top-p threshold.
#pragma once

#include <memory>

#include "block_stats.h"

SPECOPS_BEGIN_SIMD
// The weight by which a search counts.
struct Once {
  F32 operator()(F32) const { return splat(1.f); }
};

class Candidates {
 public:
  // Fixed, so that memory does not grow with the vocabulary; pages that are never reached cost nothing.
  static constexpr int64_t kCapacity = 160 * 1024;

  static Candidates& of_this_thread() {
    thread_local const std::unique_ptr<Candidates> own(new Candidates);
    return *own;
  }

  // Takes the logits that are at least `floor` and on which select(vector) is true. False if they did not all fit.
  template <class Select>
  bool gather(const BlockStats& stats, const float floor, Select select) {
    int64_t count = 0;
    for (int64_t block = 0; block < stats.row.blocks() && count <= kCapacity; ++block) {
      if (stats.block_max[block] < floor) continue;
      stats.row.for_each_vector(block, [&](int, F32 logits) {
        count += store_selected(values_ + count, logits, lane_bits((logits >= floor) & select(logits)));
      });
    }
    count_ = count;
    return count <= kCapacity;
  }
  bool gather(const BlockStats& stats, const float floor) {
    return gather(stats, floor, [=](F32) { return splat(-1); });
  }

  // If the block maxima alone reach the target, their threshold is a higher floor, which leaves few blocks to read.
  template <class Weigh>
  float raised_floor(const BlockStats& stats, const float floor, double target, Weigh weight_of) {
    take(stats.block_max, floor);
    return weigh(weight_of) >= target ? select(target, stats.top) : floor;
  }

  // Leaves the `count` largest and their ties, and returns the least of them, or `floor` if none had to go.
  float keep_largest(int64_t count, float floor) {
    if (count_ <= count) return floor;
    weigh(Once{});
    const std::vector<float> all(values_, values_ + count_ + kLanes);
    take(all, floor = select(static_cast<double>(count), floor));
    return floor;
  }

  // Returns the candidates' total weight.
  template <class Weigh>
  double weigh(Weigh weight_of) {
    pad();
    for (int64_t i = 0; i < count_; i += kLanes) store(weights_ + i, weight_of(load<F32>(values_ + i)));
    return weigh_around(-kInf).above;
  }

  // The smallest candidate whose larger ones weigh less than `target`, or `otherwise` if there is none.
  float select(double target, float otherwise) {
    while (count_ > 0) {
      const float middle = pivot();
      const auto [above, equal] = weigh_around(middle);
      if (above < target) {
        otherwise = middle;
        target -= above + equal;
        if (target <= 0) break;
        retain([=](F32 values) { return (values < middle) & (values > -kInf); });
      } else {
        retain([=](F32 values) { return values > middle; });
      }
    }
    return otherwise;
  }

  float pivot() const {
    const float a = values_[count_ / 4], b = values_[count_ / 2], c = values_[count_ * 3 / 4];
    return std::max(std::min(a, b), std::min(std::max(a, b), c));
  }

 private:
  struct Weights {
    double above, equal;
  };

  // `padded` ends in a vector of -inf.
  void take(const std::vector<float>& padded, const float floor) {
    count_ = 0;
    for (size_t i = 0; i + kLanes < padded.size(); i += kLanes) {
      const F32 values = load<F32>(&padded[i]);
      count_ += store_selected(values_ + count_, values, lane_bits(values >= floor));
    }
  }

  void pad() { store(values_ + count_, splat(-kInf)); }

  // The weights of the candidates above `middle` and equal to it. Short fp32 sums keep the total accurate.
  Weights weigh_around(const float middle) const {
    double above = 0, equal = 0;
    for (int64_t start = 0; start < count_; start += 32 * kLanes) {
      F32 part_above{}, part_equal{};
      for (int64_t i = start, end = std::min(count_, start + 32 * kLanes); i < end; i += kLanes) {
        const F32 values = load<F32>(values_ + i), weights = load<F32>(weights_ + i);
        part_above += values > middle ? weights : F32{};
        part_equal += values == middle ? weights : F32{};
      }
      above += sum(part_above);
      equal += sum(part_equal);
    }
    return {above, equal};
  }

  template <class Select>
  void retain(Select select) {
    int64_t kept = 0;
    for (int64_t i = 0, end = count_; i < end; i += kLanes) {
      const F32 values = load<F32>(values_ + i);
      const uint32_t bits = lane_bits(select(values));
      store_selected(weights_ + kept, load<F32>(weights_ + i), bits);
      kept += store_selected(values_ + kept, values, bits);
    }
    count_ = kept;
    pad();
  }

  alignas(64) float values_[kCapacity + 2 * kBlock], weights_[kCapacity + 2 * kBlock];
  int64_t count_;
};

// The threshold among the logits that are at least `floor`, which must be finite and not above it. `guess` is a higher
// floor that is tried first.
template <class Weigh>
float find_threshold(const BlockStats& stats, float floor, const double target, Weigh weight_of,
                     const float guess = -kInf) {
  Candidates& candidates = Candidates::of_this_thread();
  floor = candidates.raised_floor(stats, floor, target, weight_of);
  if (guess > floor && candidates.gather(stats, guess) && candidates.weigh(weight_of) >= target) {
    return candidates.select(target, stats.top);
  }

  const auto weight_where = [&](auto select) {
    double total = 0;
    for (int64_t block = 0; block < stats.row.blocks(); ++block) {
      F32 partial{};
      const auto add = [&](int, F32 logits) { partial += select(logits) ? weight_of(logits) : F32{}; };
      stats.row.for_each_vector(block, add);
      total += sum(partial);
    }
    return total;
  };
  // Logits from `kept` up stay and those up to `dropped` go. While too many lie between, partition the row itself.
  float dropped = -kInf, kept = kInf;
  while (!candidates.gather(stats, floor, [=](F32 logits) { return (logits > dropped) & (logits < kept); })) {
    const float middle = candidates.pivot();
    (weight_where([=](F32 logits) { return logits > middle; }) < target ? kept : dropped) = middle;
  }
  const double above = kept == kInf ? 0 : weight_where([=](F32 logits) { return logits >= kept; });
  candidates.weigh(weight_of);
  return candidates.select(target - above, std::min(kept, stats.top));
}
SPECOPS_END_SIMD
