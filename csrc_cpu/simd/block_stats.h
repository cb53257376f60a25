// The one pass over a row that comes from memory. Its block maxima let every later pass skip most blocks.
#pragma once

#include "row.h"

SPECOPS_BEGIN_SIMD
class BlockStats {
 public:
  explicit BlockStats(const Row& row) : BlockStats(row, row, nullptr) {}

  // Of `edited`, as far as it agrees with `raw`: on the tokens whose bits in `same` are set. `include` adds the others.
  BlockStats(const Row& edited, const Row& raw, const uint32_t* same)
      : row(edited), block_max(row.blocks() + kLanes, -kInf) {
    row.with_word([&](auto banned) { same ? scan<true>(raw, same, banned) : scan<false>(raw, same, banned); });
  }

  // Also finds the `mass` at this temperature, while the rest of the row is on its way from memory.
  static BlockStats weighed(const Row& row, float temperature) { return BlockStats(row, Scale(-kInf, temperature)); }

  void include(int64_t token, float logit) {
    finite_ &= logit < kInf;
    block_max[token / kBlock] = std::max(block_max[token / kBlock], logit);
    top = std::max(top, logit);
  }
  void include_block(int64_t block) {
    F32 high = splat(-kInf);
    row.for_each_vector(block, [&](int, F32 logits) { high = larger(high, logits == logits ? logits : splat(kInf)); });
    include(block * kBlock, largest<float>(high));
  }
  Status status() const { return !finite_ ? kNotFinite : top == -kInf ? kAllBanned : kOk; }

  // Of `filtered`, which is the other's row without the logits below `lowest`.
  BlockStats(const BlockStats& other, const Row& filtered, const float lowest)
      : row(filtered), block_max(other.block_max), top(other.top) {
    for (float& highest : block_max) highest = highest < lowest ? -kInf : highest;
  }

  // The lowest token with the largest logit.
  int64_t argmax() const {
    const int64_t block = std::find(block_max.begin(), block_max.end(), top) - block_max.begin();
    int64_t first = row.size;
    row.for_each_selected(
        block, [&](F32 logits) { return logits == top; },
        [&](int64_t token, float) { first = std::min(first, token); });
    return first;
  }

  // The sum of exp(x) over the logits that are at least `floor`.
  double mass(const Scale scale, const float floor = -kInf) const {
    if (scale.factor == weighed_by_ && scale.top == top && floor == -kInf) return mass_;
    const float negligible = least_that_counts();
    double total = 0;
    for (int64_t block = 0; block < row.blocks(); ++block) {
      if (block_max[block] >= floor && scale(block_max[block]) >= negligible) total += row.mass(block, scale, floor);
    }
    return total;
  }

  const Row row;
  std::vector<float> block_max;  // Padded with -inf, so that whole vectors can be read.
  float top = -kInf;

 private:
  // The scale's top is the largest logit so far.
  BlockStats(const Row local, Scale scale)
      : row(local), block_max(row.blocks() + kLanes, -kInf), weighed_by_(scale.factor) {
    const float negligible = least_that_counts();
    double total = 0;
    const auto weigh = [&](int64_t block, int ahead) __attribute__((always_inline)) {
      if (const float before = scale.top; block_max[block] > before) {
        scale.top = block_max[block];
        total *= std::exp(double{scale(before)});
      }
      if (!(scale(block_max[block]) >= negligible)) return local.prefetch(block + ahead);
      total += local.mass(block, scale, -kInf, ahead);
    };
    row.with_word([&](auto banned) { scan<false>(local, nullptr, banned, weigh); });
    mass_ = total;
  }

  // All the blocks whose x lie below this are together less than an fp32 rounding error of the mass.
  float least_that_counts() const { return -17.f - std::log(static_cast<float>(row.size)); }

  // Flips a negative float's magnitude, so that floats order as integers. It is its own inverse.
  template <class Word, class Bits>
  static Bits ordered(Bits bits) {
    return static_cast<Bits>(bits ^ (bits >> (8 * sizeof(Word) - 1) & std::numeric_limits<Word>::max()));
  }

  // Works on the raw bits: 16-bit logits need no conversion, and a NaN of either sign sorts beyond an infinity.
  // If given, after(block, n) follows each block, and starts loading the block that is n further on.
  template <bool Masked, class Word, class After = std::nullptr_t>
  void scan(const Row local, const uint32_t* words, const Word banned, After after = nullptr) {
    constexpr bool kAlone = std::is_null_pointer_v<After>;
    using V = Vec<Word>;
    const auto wanted = [&](int64_t block) {
      return !Masked || (block < local.blocks() && any_bit(words + block * kBlockWords));
    };
    V row_low = splat(ordered<Word>(banned));
    Word row_high = ordered<Word>(banned);
    float* maxima = block_max.data();
    constexpr int kAhead = 8192 / (kBlock * sizeof(Word));  // Two pages.
    for (int64_t block = -kAhead; block < local.blocks(); ++block) {
      if ((kAlone || block < 0) && wanted(block + kAhead)) local.prefetch(block + kAhead);
      if (block < 0 || !wanted(block)) continue;
      Block spare;
      const char* at = local.raw(block, spare);
      V high = splat(std::numeric_limits<Word>::min()), low = splat(std::numeric_limits<Word>::max());
#pragma GCC unroll 16
      for (int t = 0; t < kBlock; t += kLanesOf<Word>) {
        V logits = load<V>(at + t * sizeof(Word));
        if constexpr (Masked) logits = kept_lanes(logits, words[block * kBlockWords + t / 32] >> t % 32, banned);
        const V keys = ordered<Word>(logits);
        high = larger(high, keys);
        low = smaller(low, keys);
      }
      row_low = smaller(row_low, low);
      const Word key = largest<Word>(high);
      row_high = std::max(row_high, key);
      maxima[block] = to_float(key, local.dtype);
      if constexpr (!kAlone) after(block, kAhead);
    }
    top = to_float(row_high, local.dtype);
    const bool negative_nan = ~largest<Word>(~row_low) < ordered<Word>(banned);
    finite_ = !negative_nan && top < kInf;
  }

  template <class Word>
  static float to_float(Word key, DType dtype) {
    const Word bits = ordered<Word>(key);
    if constexpr (sizeof(Word) == 4) return read<float>(&bits);
    return dtype == DType::f16 ? f16_to_float(static_cast<uint16_t>(bits)) : bf16_to_float(static_cast<uint16_t>(bits));
  }

  bool finite_ = true;
  float weighed_by_ = 0;  // The factor of the scale that `mass_` is for.
  double mass_ = 0;
};
SPECOPS_END_SIMD
