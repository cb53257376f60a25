// The two functions that MLIR's lowering to LLVM expects its runtime to provide.
#include <stdint.h>
#include <string.h>

typedef struct {
  char *allocated, *aligned;
  int64_t offset;
  int64_t sizes_then_strides[];
} Memref;

typedef struct {
  int64_t rank;
  Memref *memref;
} UnrankedMemref;

static void copy_from_dim(int64_t dim, int64_t rank, int64_t item, const Memref *source, const char *from,
                          const Memref *target, char *to) {
  if (dim == rank) {
    memcpy(to, from, item);
    return;
  }
  int64_t from_step = source->sizes_then_strides[rank + dim] * item;
  int64_t to_step = target->sizes_then_strides[rank + dim] * item;
  int64_t size = source->sizes_then_strides[dim];
  if (dim == rank - 1 && from_step == item && to_step == item && size > 0) {
    memcpy(to, from, size * item);
    return;
  }
  for (int64_t index = 0; index < size; index++)
    copy_from_dim(dim + 1, rank, item, source, from + index * from_step, target, to + index * to_step);
}

void memrefCopy(int64_t item, const UnrankedMemref *source, const UnrankedMemref *target) {
  const Memref *from = source->memref, *to = target->memref;
  copy_from_dim(0, source->rank, item, from, from->aligned + from->offset * item, to, to->aligned + to->offset * item);
}

// Rounds to bf16, to nearest even. The result travels in the low half of a float register.
float __truncsfbf2(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  bits = value != value ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
  memcpy(&value, &bits, sizeof bits);
  return value;
}
