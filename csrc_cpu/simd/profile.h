// The one pass over a row that comes from memory. Its block maxima let every later pass skip most blocks.

class Profile {
 public:
  explicit Profile(const Row& row) : row(row), block_max(row.blocks() + kLanes, -kInf) {
    row.with_word([&](auto banned) { scan(banned); });
  }

  // Of `cut`, which is the other's row without the logits below `lowest`.
  Profile(const Profile& other, const Row& cut, const float lowest)
      : row(cut), block_max(other.block_max), top(other.top) {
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

  // The sum of exp(x) over the logits that are at least `floor`. Memory is idle meanwhile, so it also starts
  // loading the row that comes next, if it is given.
  double mass(const Scale scale, const float floor = -kInf, const Row* next = nullptr) const {
    // All the blocks below this together are less than an fp32 rounding error of the sum, which is at least 1.
    const float negligible = -17.f - std::log(static_cast<float>(row.size));
    double total = 0;
    for (int64_t block = 0; block < row.blocks(); ++block) {
      if (block_max[block] < floor || scale(block_max[block]) < negligible) continue;
      if (next) next->prefetch<kIntoL2>(block);
      total += row.mass(block, scale, floor);
    }
    return total;
  }

  const Row row;
  std::vector<float> block_max;  // Padded with -inf, so that whole vectors can be read.
  float top = -kInf;
  Status status = kOk;

 private:
  // Flips a negative float's magnitude, so that floats order as integers. It is its own inverse.
  template <class Word, class Bits>
  static Bits ordered(Bits bits) {
    return static_cast<Bits>(bits ^ (bits >> (8 * sizeof(Word) - 1) & std::numeric_limits<Word>::max()));
  }

  // Works on the raw bits: 16-bit logits need no conversion, and a NaN of either sign sorts beyond an infinity.
  template <class Word>
  void scan(const Word banned) {
    using V = Vec<Word>;
    const Row local = row;
    V row_low = splat(ordered<Word>(banned));
    Word row_high = ordered<Word>(banned);
    float* maxima = block_max.data();
    constexpr int kAhead = 8192 / (kBlock * sizeof(Word));  // Two pages.
    for (int64_t block = 0; block < kAhead; ++block) local.prefetch(block);
    for (int64_t block = 0; block < local.blocks(); ++block) {
      local.prefetch(block + kAhead);
      if (local.is_banned(block)) continue;
      Block spare;
      const char* at = local.raw(block, spare);
      V high = splat(std::numeric_limits<Word>::min()), low = splat(std::numeric_limits<Word>::max());
#pragma GCC unroll 16
      for (size_t offset = 0; offset < kBlock * sizeof(Word); offset += sizeof(V)) {
        const V keys = ordered<Word>(load<V>(at + offset));
        high = larger(high, keys);
        low = smaller(low, keys);
      }
      row_low = smaller(row_low, low);
      const Word key = largest<Word>(high);
      row_high = std::max(row_high, key);
      maxima[block] = to_float(key, local.dtype);
    }
    top = to_float(row_high, local.dtype);
    const bool negative_nan = ~largest<Word>(~row_low) < ordered<Word>(banned);
    status = negative_nan || !(top < kInf) ? kNotFinite : top == -kInf ? kAllBanned : kOk;
  }

  template <class Word>
  static float to_float(Word key, DType dtype) {
    const Word bits = ordered<Word>(key);
    if constexpr (sizeof(Word) == 4) return read<float>(&bits);
    return dtype == DType::f16 ? f16_to_float(static_cast<uint16_t>(bits)) : bf16_to_float(static_cast<uint16_t>(bits));
  }
};
