// An op's arguments by name, and typed views of them. Shapes and dtypes were checked in Python; values were not.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <variant>
#include <vector>

#include "half.h"

namespace specops {

enum class DType { f32, f16, bf16, f64, i8, i16, i32, i64, other };

struct Tensor {
  char* data = nullptr;
  DType dtype = DType::other;
  int64_t item_size = 0;
  std::vector<int64_t> shape, strides;  // Strides count elements.
};

// Becomes Python's ValueError.
struct WrongValue : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <class Part>
std::string to_text(const Part& part) {
  if constexpr (std::is_floating_point_v<Part>) {
    char text[32];
    std::snprintf(text, sizeof text, "%.8g", part);
    return text;
  } else if constexpr (std::is_integral_v<Part>) {
    return std::to_string(part);
  } else {
    return part;
  }
}

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void refuse(Parts... parts) {
  throw WrongValue((to_text(parts) + ...));
}

// A tensor of up to three dimensions, which may be absent.
class View {
 public:
  View(const char* name, const Tensor* tensor) : name(name), present_(tensor != nullptr) {
    if (!tensor) return;
    data_ = tensor->data;
    dtype = tensor->dtype;
    for (size_t dim = 0; dim < tensor->shape.size(); ++dim) {
      shape[dim] = tensor->shape[dim];
      steps[dim] = tensor->strides[dim] * tensor->item_size;
    }
  }
  explicit operator bool() const { return present_; }
  char* address(int64_t i, int64_t j = 0, int64_t k = 0) const {
    return data_ + (i * steps[0] + j * steps[1] + k * steps[2]);
  }

  const char* name;
  DType dtype = DType::other;
  int64_t shape[3] = {}, steps[3] = {};  // Steps count bytes.

 private:
  char* data_ = nullptr;
  bool present_;
};

inline float read_float(const char* address, DType dtype) {
  switch (dtype) {
    case DType::f32: return read<float>(address);
    case DType::f16: return f16_to_float(read<uint16_t>(address));
    case DType::bf16: return bf16_to_float(read<uint16_t>(address));
    default: return static_cast<float>(read<double>(address));
  }
}

inline void write_float(char* address, DType dtype, float value) {
  switch (dtype) {
    case DType::f16: return write(address, float_to_f16(value));
    case DType::bf16: return write(address, float_to_bf16(value));
    default: return write(address, value);
  }
}

struct Ints : View {
  using View::View;
  int64_t operator()(int64_t i, int64_t j = 0) const {
    return dtype == DType::i32 ? read<int32_t>(address(i, j)) : read<int64_t>(address(i, j));
  }
  int64_t value_or(int64_t i, int64_t absent) const { return *this ? (*this)(i) : absent; }
  // Entry i, which must be a count of at most `limit`.
  int64_t count(int64_t i, int64_t limit = INT64_MAX) const {
    const int64_t value = (*this)(i);
    if (value < 0) refuse(name, "[", i, "] is ", value, " but must not be negative");
    if (value > limit) refuse(name, "[", i, "] is ", value, " but must be at most ", limit);
    return value;
  }
  int64_t count_or_all(int64_t i, int64_t limit) const { return *this ? count(i, limit) : limit; }
  template <class Visit>
  void for_each_in_row(int64_t i, int64_t begin, int64_t end, Visit visit) const {
    const auto walk = [&, step = steps[1], row = address(i)](auto width) {
      for (int64_t j = begin; j < end; ++j) visit(read<decltype(width)>(row + j * step));
    };
    dtype == DType::i32 ? walk(int32_t{}) : walk(int64_t{});
  }
  // The first of row i's columns `begin..end-1` that holds the value, or `end`.
  int64_t find_in_row(int64_t i, int64_t begin, int64_t end, int64_t value) const {
    const auto find = [=, step = steps[1], row = address(i)](auto width) {
      int64_t j = begin;
#pragma GCC unroll 4
      for (; j < end; ++j) {
        if (read<decltype(width)>(row + j * step) == value) break;
      }
      return j;
    };
    return dtype == DType::i32 ? find(int32_t{}) : find(int64_t{});
  }
  void set(int64_t i, int64_t j, int64_t value) const {
    dtype == DType::i32 ? write(address(i, j), static_cast<int32_t>(value)) : write(address(i, j), value);
  }
};

struct Floats : View {
  using View::View;
  float operator()(int64_t i, int64_t j = 0) const { return read_float(address(i, j), dtype); }
  float value_or(int64_t i, float absent) const { return *this ? (*this)(i) : absent; }
};

struct Args {
  using Value = std::variant<std::monostate, int64_t, double, Tensor, std::vector<Tensor>>;

  std::vector<std::pair<std::string_view, Value>> values;
  int threads = 1;
  // Refuse wrong values and return, touching no logits: they may be on another device.
  bool check_only = false;

  const Value* declared(std::string_view name) const {
    for (const auto& [key, value] : values) {
      if (key == name) return &value;
    }
    return nullptr;
  }
  // Null for an argument that is None. A name that the op does not have is a mistake in the kernel.
  template <class T>
  const T* find(const char* name) const {
    if (const Value* value = declared(name)) return std::get_if<T>(value);
    throw std::logic_error(std::string("the op has no argument named ") + name);
  }
  template <class T>
  const T& get(const char* name) const {
    if (const T* value = find<T>(name)) return *value;
    throw std::logic_error(std::string("the host kernel was not given ") + name);
  }
  Ints ints(const char* name) const { return {name, find<Tensor>(name)}; }
  // For code that serves several ops, of which only some have the argument.
  Ints ints_if_declared(const char* name) const { return declared(name) ? ints(name) : Ints(name, nullptr); }
  Floats floats_if_declared(const char* name) const { return declared(name) ? floats(name) : Floats(name, nullptr); }
  Floats floats(const char* name) const { return {name, find<Tensor>(name)}; }
  View bytes(const char* name) const { return {name, find<Tensor>(name)}; }
  int64_t integer(const char* name) const { return get<int64_t>(name); }
  bool flag(const char* name) const { return integer(name) != 0; }
  // Outputs are contiguous.
  template <class T = int32_t>
  T* output(const char* name) const {
    return reinterpret_cast<T*>(get<Tensor>(name).data);
  }
  template <class T>
  T* filled(const char* name, T padding) const {
    int64_t count = 1;
    for (const int64_t size : get<Tensor>(name).shape) count *= size;
    std::fill_n(output<T>(name), count, padding);
    return output<T>(name);
  }
};

}  // namespace specops
