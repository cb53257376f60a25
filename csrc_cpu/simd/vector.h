// Compiler vector extensions, and the few operations that they cannot express well.
#pragma once

#include <cstdint>
#include <type_traits>

#include "target.h"

SPECOPS_BEGIN_SIMD
constexpr int kVectorBytes = SPECOPS_VECTOR_BYTES;

template <class T, int Bytes>
struct VectorOf {
  typedef T type __attribute__((vector_size(Bytes)));
};
template <class T, int Bytes = kVectorBytes>
using Vec = typename VectorOf<T, Bytes>::type;
template <class T>
constexpr int kLanesOf = kVectorBytes / sizeof(T);

using F32 = Vec<float>;
using I32 = Vec<int32_t>;
using U32 = Vec<uint32_t>;
constexpr int kLanes = kLanesOf<float>;

template <class V>
inline V load(const void* address) {
  V vector;
  __builtin_memcpy(&vector, address, sizeof vector);
  return vector;
}

template <class V>
inline void store(void* address, V vector) {
  __builtin_memcpy(address, &vector, sizeof vector);
}

// Keeps the compiler from moving a value's computation past that of the next such value.
inline F32 in_order(F32 value) {
#if defined(__x86_64__)
  asm volatile("" : "+v"(value));
#endif
  return value;
}

template <class T>
inline Vec<T> splat(T value) {
  return value - Vec<T>{};
}

template <class T>
inline Vec<T> lane_numbers() {
  Vec<T> numbers{};
  for (int lane = 0; lane < kLanesOf<T>; ++lane) numbers[lane] = static_cast<T>(lane);
  return numbers;
}

template <class V>
inline V larger(V a, V b) {
  return a > b ? a : b;
}

template <class V>
inline V smaller(V a, V b) {
  return a < b ? a : b;
}

// Not through memory, which would keep every accumulator that is reduced out of its register.
template <int Which, class Words>
inline auto half(Words words) {
#if SPECOPS_VECTOR_BYTES == 64
  if constexpr (sizeof words == 64) return _mm512_maskz_extracti64x4_epi64(0xff, (__m512i)words, Which);
#endif
#if SPECOPS_VECTOR_BYTES >= 32
  if constexpr (sizeof words == 32) return _mm256_extracti128_si256((__m256i)words, Which);
#endif
  if constexpr (sizeof words == 16) return words[Which];
}

// Combines all lanes, by halves.
template <class T, int Bytes = kVectorBytes, class Combine>
inline T reduce(Vec<T, Bytes> vector, Combine combine) {
  if constexpr (Bytes > 16) {
    using Half = Vec<T, Bytes / 2>;
    const auto words = (Vec<uint64_t, Bytes>)vector;
    return reduce<T, Bytes / 2>(combine((Half)half<0>(words), (Half)half<1>(words)), combine);
  } else {
    using V = Vec<T, 16>;
    auto words = (Vec<uint32_t, 16>)vector;
    vector = combine(vector, (V)Vec<uint32_t, 16>{words[2], words[3], words[0], words[1]});
    vector = combine(vector, (V)((Vec<uint64_t, 16>)vector >> 32));
    if constexpr (sizeof(T) == 2) vector = combine(vector, (V)((Vec<uint32_t, 16>)vector >> 16));
    return vector[0];
  }
}

template <class T>
inline T largest(Vec<T> vector) {
  return reduce<T>(vector, [](auto a, auto b) { return larger(a, b); });
}

inline float sum(F32 vector) {
  return reduce<float>(vector, [](auto a, auto b) { return a + b; });
}

// One bit for each lane of a comparison of 4-byte or 8-byte lanes, lane 0 lowest.
template <class Mask>
inline uint32_t lane_bits(Mask mask) {
  constexpr bool wide = sizeof(mask[0]) == 8;
#if SPECOPS_VECTOR_BYTES == 64
  return wide ? _mm512_movepi64_mask((__m512i)mask) : _mm512_movepi32_mask((__m512i)mask);
#elif SPECOPS_VECTOR_BYTES == 32
  return wide ? _mm256_movemask_pd((__m256d)mask) : _mm256_movemask_ps((__m256)mask);
#elif defined(__x86_64__)
  return wide ? _mm_movemask_pd((__m128d)mask) : _mm_movemask_ps((__m128)mask);
#else
  const U32 weights = wide ? U32{1, 0, 2, 0} : U32{1, 2, 4, 8};
  return reduce<uint32_t>((U32)mask & weights, [](auto a, auto b) { return a | b; });
#endif
}

// Stores the lanes whose bits are set next to each other, and returns their number. May write a whole vector.
inline int store_selected(float* out, F32 values, uint32_t bits) {
#if SPECOPS_VECTOR_BYTES == 64
  store(out, _mm512_maskz_compress_ps(static_cast<__mmask16>(bits), values));
#elif SPECOPS_VECTOR_BYTES == 32
  // For each mask, its set lanes as 4-bit numbers.
  static constexpr struct Orders {
    uint32_t of[256] = {};
    constexpr Orders() {
      for (uint32_t mask = 0; mask < 256; ++mask) {
        for (uint32_t lane = 8; lane-- > 0;) of[mask] = mask >> lane & 1 ? of[mask] << 4 | lane : of[mask];
      }
    }
  } kOrders;
  store(out, _mm256_permutevar8x32_ps(values, (__m256i)(splat(kOrders.of[bits]) >> 4 * lane_numbers<uint32_t>())));
#else
  for (int lane = 0, count = 0; lane < kLanes; count += bits >> lane++ & 1) out[count] = values[lane];
#endif
  return __builtin_popcount(bits);
}

// `filler` in the lanes whose bits are clear. Word is int16_t or int32_t.
template <class Word>
inline Vec<Word> kept_lanes(Vec<Word> lanes, uint32_t bits, Word filler) {
#if SPECOPS_VECTOR_BYTES == 64
  const __m512i old = (__m512i)lanes, fill = (__m512i)splat(filler);
  return (Vec<Word>)(sizeof(Word) == 2 ? _mm512_mask_mov_epi16(fill, bits, old)
                                       : _mm512_mask_mov_epi32(fill, static_cast<__mmask16>(bits), old));
#else
  using Bits = std::make_unsigned_t<Word>;
  const Vec<Bits> own = splat(static_cast<Bits>(bits)) & splat(Bits{1}) << lane_numbers<Bits>();
  return own == 0 ? splat(filler) : lanes;
#endif
}

template <class Word>
inline void keep_lanes(char* address, uint32_t bits, Word filler) {
  store(address, kept_lanes(load<Vec<Word>>(address), bits, filler));
}

inline U32 load_widened(const char* address) {
#if SPECOPS_VECTOR_BYTES == 64
  return (U32)_mm512_maskz_cvtepu16_epi32(0xffff, load<__m256i>(address));
#elif SPECOPS_VECTOR_BYTES == 32
  return (U32)_mm256_cvtepu16_epi32(load<__m128i>(address));
#else
  return __builtin_convertvector(load<Vec<uint16_t, 8>>(address), U32);
#endif
}

inline F32 load_bf16(const char* address) { return (F32)(load_widened(address) << 16); }

inline F32 load_f16(const char* address) {
#if SPECOPS_VECTOR_BYTES == 64
  return _mm512_maskz_cvtph_ps(0xffff, load<__m256i>(address));
#elif SPECOPS_VECTOR_BYTES == 32
  return _mm256_cvtph_ps(load<__m128i>(address));
#elif defined(__aarch64__)
  return (F32)vcvt_f32_f16(load<float16x4_t>(address));
#else
  const I32 bits = (I32)load_widened(address), magnitude = bits & 0x7fff;
  const I32 normal = (magnitude << 13) + (magnitude >= 0x7c00 ? splat(224 << 23) : splat(112 << 23));
  const I32 subnormal = (I32)(__builtin_convertvector(magnitude, F32) * 0x1p-24f);
  return (F32)((U32)(magnitude < 0x400 ? subnormal : normal) | (U32)(bits & 0x8000) << 16);
#endif
}
SPECOPS_END_SIMD
