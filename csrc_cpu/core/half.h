// Scalar access to raw memory and to 16-bit floats.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>

namespace specops {

inline constexpr float kInf = std::numeric_limits<float>::infinity();

template <class T>
T read(const void* address) {
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

template <class T>
void write(void* address, T value) {
  std::memcpy(address, &value, sizeof value);
}

inline float bf16_to_float(uint16_t half) {
  const uint32_t bits = uint32_t{half} << 16;
  return read<float>(&bits);
}

inline uint16_t float_to_bf16(float value) {
  const auto bits = read<uint32_t>(&value);
  return std::isnan(value) ? 0x7fc0 : static_cast<uint16_t>((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

inline float f16_to_float(uint16_t half) {
  const uint32_t magnitude = half & 0x7fff;
  const uint32_t bits = (magnitude << 13) + (magnitude >= 0x7c00 ? 224u << 23 : 112u << 23);
  const float value = magnitude < 0x400 ? static_cast<float>(magnitude) * 0x1p-24f : read<float>(&bits);
  return half & 0x8000 ? -value : value;
}

inline uint16_t float_to_f16(float value) {
  const auto bits = read<uint32_t>(&value);
  const uint32_t sign = bits >> 16 & 0x8000, magnitude = bits & 0x7fffffff;
  if (std::isnan(value)) return 0x7e00;
  if (std::fabs(value) >= 65520.f) return static_cast<uint16_t>(sign | 0x7c00);
  if (std::fabs(value) < 0x1p-14f) return static_cast<uint16_t>(sign | std::lrint(std::fabs(value) * 0x1p24f));
  return static_cast<uint16_t>(sign | (magnitude - (112u << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13);
}

}  // namespace specops
