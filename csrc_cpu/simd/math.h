// exp2 and log, good to about two units in the last place.
#pragma once

#include <algorithm>
#include <cfloat>

#include "vector.h"

SPECOPS_BEGIN_SIMD
// In place, for x <= 0. Results too small for a normal float are 0. The polynomial is a minimax fit on [-1/2, 1/2].
// Several vectors go through each step together, because one alone is a chain too long for the processor to hide.
template <int Count>
[[gnu::always_inline]] inline void exp2(F32 (&x)[Count]) {
  constexpr float kTerms[] = {0.00132647272f, 0.00967151281f, 0.0555073374f, 0.240222421f, 0.693146978f, 1.f};
  F32 rest[Count], series[Count];
#if SPECOPS_VECTOR_BYTES == 64
  for (int i = 0; i < Count; ++i) rest[i] = in_order(_mm512_reduce_ps(x[i], _MM_FROUND_NO_EXC));
#else
  constexpr float kRounder = 0x1.8p23f;  // Adding it leaves the nearest integer in the low bits.
  F32 shifted[Count];
  for (int i = 0; i < Count; ++i) shifted[i] = in_order(x[i] + kRounder);
  for (int i = 0; i < Count; ++i) rest[i] = in_order(x[i] - (shifted[i] - kRounder));
#endif
  for (int i = 0; i < Count; ++i) series[i] = splat(kTerms[0]);
#pragma GCC unroll 5
  for (int term = 1; term < 6; ++term) {
    for (int i = 0; i < Count; ++i) series[i] = in_order(series[i] * rest[i] + kTerms[term]);
  }
  for (int i = 0; i < Count; ++i) {
#if SPECOPS_VECTOR_BYTES == 64
    x[i] = _mm512_maskz_scalef_ps(_mm512_cmp_ps_mask(x[i], splat(-125.f), _CMP_GT_OQ), series[i], x[i] - rest[i]);
#else
    x[i] = x[i] > -125.f ? (F32)((U32)series[i] + ((U32)shifted[i] << 23)) : F32{};
#endif
  }
}

// For positive normal x. Uses log(m) = 2 atanh((m - 1) / (m + 1)), which keeps its relative accuracy near 1.
inline F32 log(F32 x) {
  constexpr float kLn2High = 0.693359375f, kLn2Low = -2.12194440e-4f;  // The first times an exponent is exact.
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
  // Replaces logits by exp(x).
  template <int Count>
  [[gnu::always_inline]] void weigh(F32 (&logits)[Count]) const {
    for (F32& own : logits) own = in_order((own * 0.5f - top * 0.5f) * (2 * 1.44269504f * factor));
    exp2(logits);
  }
  F32 weight(F32 logits) const {
    F32 one[] = {logits};
    weigh(one);
    return one[0];
  }

  float top, factor;
};
SPECOPS_END_SIMD
