// Copies entries of tensors of any dtype and strides.
#pragma once

#include <cstring>
#include <functional>
#include <numeric>
#include <vector>

#include "batch.h"

namespace specops {

// A tensor's dimensions from `dim` on, at one index of those before.
struct Entry {
  const Tensor& tensor;
  size_t dim;
  char* data;

  explicit Entry(const Tensor& tensor) : Entry(tensor, 0, tensor.data) {}
  Entry(const Tensor& tensor, size_t dim, char* data) : tensor(tensor), dim(dim), data(data) {}
  Entry operator[](int64_t i) const { return {tensor, dim + 1, data + i * tensor.strides[dim] * tensor.item_size}; }
};

inline int64_t entry_bytes(const Tensor& tensor, size_t dim) {
  return std::accumulate(tensor.shape.begin() + dim, tensor.shape.end(), tensor.item_size, std::multiplies<>());
}

// The two have one shape, which is not empty, and one dtype.
inline void copy_entry(const Entry& to, const Entry& from) {
  int64_t dense = 1;
  size_t outer = to.tensor.shape.size() - to.dim;
  for (; outer > 0; --outer) {
    const size_t dim = to.dim + outer - 1;
    const int64_t size = to.tensor.shape[dim];
    if (size > 1 && (to.tensor.strides[dim] != dense || from.tensor.strides[from.dim + outer - 1] != dense)) break;
    dense *= size;
  }
  if (outer == 0) return void(std::memmove(to.data, from.data, dense * to.tensor.item_size));
  for (int64_t i = 0; i < to.tensor.shape[to.dim]; ++i) copy_entry(to[i], from[i]);
}

// Refuses a value that occurs twice.
inline void check_distinct(std::vector<int64_t> values, const char* name, const char* what) {
  std::sort(values.begin(), values.end());
  const auto twice = std::adjacent_find(values.begin(), values.end());
  if (twice != values.end()) refuse(name, " names ", what, " ", *twice, " twice");
}

}  // namespace specops
