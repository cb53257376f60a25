// exp and log, good to about two units in the last place.

constexpr float kLn2High = 0.693359375f, kLn2Low = -2.12194440e-4f;  // The first times a small integer is exact.

// For x <= 0. Results too small for a normal float are 0.
inline F32 exp(F32 x) {
  constexpr float kRounder = 0x1.8p23f;  // Adding it leaves the nearest integer in the low bits.
  const F32 shifted = x * 1.44269504f + kRounder, n = shifted - kRounder;
  const F32 r = x - n * kLn2High - n * kLn2Low;
  F32 series = splat(1.f / 720);
  for (const float term : {1.f / 120, 1.f / 24, 1.f / 6, 0.5f, 1.f, 1.f}) series = series * r + term;
  return x > -87.f ? (F32)((U32)series + ((U32)shifted << 23)) : F32{};
}

// For positive normal x. Uses log(m) = 2 atanh((m - 1) / (m + 1)), which keeps its relative accuracy near 1.
inline F32 log(F32 x) {
  constexpr int32_t kSqrtHalf = 0x3f3504f3;
  const I32 exponent = ((I32)x - kSqrtHalf) >> 23;
  const F32 mantissa = (F32)((U32)x - ((U32)exponent << 23)), n = __builtin_convertvector(exponent, F32);
  const F32 s = (mantissa - 1.f) / (mantissa + 1.f), square = s * s;
  F32 series = splat(2.f / 9);
  for (const float term : {2.f / 7, 2.f / 5, 2.f / 3, 2.f}) series = series * square + term;
  return n * kLn2High + (n * kLn2Low + series * s);
}

// Turns logits into x = (logit - top) / temperature.
struct Scale {
  // The floor keeps -inf from meeting a zero when denormals are flushed.
  Scale(float top, float temperature) : top(top), factor(std::max(1 / temperature, FLT_MIN)) {}
  template <class Value>
  Value operator()(Value logit) const {
    // Halving first keeps the difference of two huge logits finite.
    return (logit * 0.5f - top * 0.5f) * (2 * factor);
  }

  float top, factor;
};
