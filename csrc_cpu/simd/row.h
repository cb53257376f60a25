// One row of logits, in any float dtype and with any stride, handled in blocks of 256 tokens.
#pragma once

#include "../core/batch.h"
#include "math.h"

SPECOPS_BEGIN_SIMD
constexpr int kBlock = 256, kBlockWords = kBlock / 32;

inline int64_t blocks_in(int64_t tokens) { return (tokens + kBlock - 1) / kBlock; }
inline int bytes_in(DType logit) { return logit == DType::f32 ? 4 : 2; }

// In one block's words of a mask.
inline bool any_bit(const uint32_t* words) {
  return read<uint64_t>(words) | read<uint64_t>(words + 2) | read<uint64_t>(words + 4) | read<uint64_t>(words + 6);
}

struct alignas(64) Block {
  float values[kBlock];
};

// A block's logits, contiguous and padded with -inf.
struct Shown {
  char* logits;
  DType dtype;
};

// Changes what is read from a row, and leaves its memory alone.
class Editor {
 public:
  // If so, the block need not be read.
  virtual bool bans_all(int64_t block) const = 0;
  // The block's logits after the changes: in `spare`, where `raw` may be too, or `raw` itself. They are fp32 if a
  // change has done more than to ban or to force.
  virtual Shown edit(Shown raw, int64_t block, Block& spare) const = 0;

 protected:
  ~Editor() = default;
};

class Row {
 public:
  Row(const View& matrix, int64_t i) : Row(matrix.address(i), matrix, 1) {}
  Row(const View& cube, int64_t i, int64_t j) : Row(cube.address(i, j), cube, 2) {}
  Row(Block& block, DType dtype)
      : size(kBlock), dtype(dtype), data_(reinterpret_cast<char*>(&block)), step_(bytes_in(dtype)), direct_blocks_(1) {}

  // The same row, only to be read, as the editor shows it.
  Row through(const Editor* editor) const {
    Row edited = *this;
    edited.editor_ = editor;
    return edited;
  }
  // Only these tokens, numbered from 0.
  Row part(int64_t first, int64_t count) const {
    Row part = *this;
    part.data_ += first * step_, part.size = count;
    part.direct_blocks_ = step_ == bytes_in(dtype) ? count / kBlock : 0;
    return part;
  }
  bool is_edited() const { return editor_; }
  bool is_banned(int64_t block) const { return editor_ && editor_->bans_all(block); }

  int64_t blocks() const { return blocks_in(size); }
  bool has(int64_t token) const { return token >= 0 && token < size; }
  float get(int64_t token) const { return editor_ ? get_edited(token) : read_float(data_ + token * step_, dtype); }
  void set(int64_t token, float value) const { write_float(data_ + token * step_, dtype, value); }
  void ban(int64_t token) const {
    with_word([&](auto banned) { write(data_ + token * step_, banned); });
  }

  // For the tokens `tokens[i] - origin`.
  void gather(const int32_t* tokens, int64_t count, int64_t origin, float* values) const {
    with_dtype([&](DType known) {
      for (int64_t i = 0; i < count; ++i) values[i] = read_float(data_ + (tokens[i] - origin) * step_, known);
    });
  }
  void scatter(const int32_t* tokens, int64_t count, int64_t origin, const float* values) const {
    with_dtype([&, data = data_, step = step_](DType known) {
      for (int64_t i = 0; i < count; ++i) write_float(data + (tokens[i] - origin) * step, known, values[i]);
    });
  }

  // Calls visit(the bits of -inf), as the signed integer type that is as wide as a logit.
  template <class Visit>
  auto with_word(Visit visit) const -> decltype(visit(int32_t{})) {
    if (dtype == DType::f32) return visit(static_cast<int32_t>(0xff800000));
    return visit(static_cast<int16_t>(dtype == DType::f16 ? 0xfc00 : 0xff80));
  }

  // In place where the block already lies so, else in `spare`.
  [[gnu::always_inline]] Shown shown(int64_t block, Block& spare) const {
    const Shown stored{block < direct_blocks_ ? data_ + block * kBlock * step_ : copy_out(block, spare), dtype};
    return editor_ ? editor_->edit(stored, block, spare) : stored;
  }
  // For a row whose blocks all keep its dtype.
  [[gnu::always_inline]] char* raw(int64_t block, Block& spare) const { return shown(block, spare).logits; }

  // Starts loading a block. Hardware prefetchers stop at each page, and lose their way when blocks are skipped.
  [[gnu::always_inline]] void prefetch(int64_t block) const {
    if (block >= direct_blocks_) return;
    const char* at = data_ + block * kBlock * step_;
    for (const char* end = at + kBlock * step_; at < end; at += 512) {
      for (int line = 0; line < 512; line += 64) __builtin_prefetch(at + line);
    }
  }

  // Writes back a block that `raw` had to copy.
  void commit(int64_t block, Block& spare) const {
    if (block >= direct_blocks_) copy_back(block, spare);
  }

  // Calls visit(offset in the block, the next Count vectors of logits as fp32) until the block ends.
  template <int Count, class Visit>
  [[gnu::always_inline]] void for_each_group(int64_t block, Visit visit) const {
    Block spare;
    const Shown own = shown(block, spare);
    const char* from = own.logits;
    const auto walk = [&](auto load_at) __attribute__((always_inline)) {
      for (int i = 0; i < kBlock; i += Count * kLanes) {
        F32 group[Count];
        for (int v = 0; v < Count; ++v) group[v] = load_at(i + v * kLanes);
        visit(i, group);
      }
    };
    if (own.dtype == DType::f32) return walk([=](int i) { return load<F32>(from + 4 * i); });
    if (own.dtype == DType::bf16) return walk([=](int i) { return load_bf16(from + 2 * i); });
    walk([=](int i) { return load_f16(from + 2 * i); });
  }

  template <class Visit>
  [[gnu::always_inline]] void for_each_vector(int64_t block, Visit visit) const {
    for_each_group<1>(block, [&](int i, F32 (&one)[1]) __attribute__((always_inline)) { visit(i, one[0]); });
  }

  // The sum of a block's exp(x), over the logits that are at least `floor`. Meanwhile it starts loading the block
  // `ahead` of it, a few lines at a time, since a burst would wait for memory.
  [[gnu::always_inline]] float mass(int64_t block, const Scale scale, const float floor = -kInf, int ahead = 0) const {
    constexpr int kCount = 4;
    const char* coming = ahead && block + ahead < direct_blocks_ ? data_ + (block + ahead) * kBlock * step_ : nullptr;
    const int64_t width = step_;
    F32 total{};
    for_each_group<kCount>(block, [&](int i, F32 (&group)[kCount]) __attribute__((always_inline)) {
      for (int line = 0; coming && line < kCount * kLanes; line += 16) __builtin_prefetch(coming + (i + line) * width);
      if (floor > -kInf) {
        for (F32& logits : group) logits = logits >= floor ? logits : splat(-kInf);
      }
      scale.weigh(group);
      for (int v = 0; v < kCount; v += 2) total += group[v] + group[v + 1];
    });
    return sum(total);
  }

  // Calls visit(token, logit), in order, for the tokens of a block on whose logits select(vector) is true.
  template <class Select, class Visit>
  void for_each_selected(int64_t block, Select select, Visit visit) const {
    for_each_vector(block, [&](int i, F32 logits) {
      for (uint32_t bits = lane_bits(select(logits)); bits; bits &= bits - 1) {
        const int lane = __builtin_ctz(bits);
        visit(block * kBlock + i + lane, logits[lane]);
      }
    });
  }

  // The logits as one array, where the first `blocks` blocks are contiguous and whole.
  char* contiguous(int64_t blocks) const { return blocks <= direct_blocks_ ? data_ : nullptr; }

  int64_t size;
  DType dtype;

 private:
  Row(char* data, const View& view, int dim)
      : size(view.shape[dim]), dtype(view.dtype), data_(data), step_(view.steps[dim]) {
    direct_blocks_ = step_ == bytes_in(dtype) ? size / kBlock : 0;
  }

  // Compiles the loop in `visit` once for each dtype.
  template <class Visit>
  [[gnu::always_inline]] void with_dtype(Visit visit) const {
    dtype == DType::f32 ? visit(DType::f32) : dtype == DType::bf16 ? visit(DType::bf16) : visit(DType::f16);
  }

  [[gnu::noinline]] float get_edited(int64_t token) const {
    Block spare;
    const Shown own = shown(token / kBlock, spare);
    return read_float(own.logits + token % kBlock * bytes_in(own.dtype), own.dtype);
  }

  [[gnu::noinline]] char* copy_out(int64_t block, Block& spare) const {
    char* to = reinterpret_cast<char*>(&spare);
    with_word([&](auto banned) {
      using Word = decltype(banned);
      for (int64_t i = 0, token = block * kBlock; i < kBlock; ++i, ++token) {
        write(to + i * sizeof(Word), token < size ? read<Word>(data_ + token * step_) : banned);
      }
    });
    return to;
  }

  [[gnu::noinline]] void copy_back(int64_t block, Block& spare) const {
    const char* from = reinterpret_cast<const char*>(&spare);
    with_word([&](auto banned) {
      using Word = decltype(banned);
      for (int64_t i = 0, token = block * kBlock; i < kBlock && token < size; ++i, ++token) {
        write(data_ + token * step_, read<Word>(from + i * sizeof(Word)));
      }
    });
  }

  char* data_;
  int64_t step_, direct_blocks_;
  const Editor* editor_ = nullptr;
};

// Copies a block as fp32. From the end, so that it may already begin at `to`.
inline void widen(const Shown from, char* to) {
  const auto copy = [&](auto load_at) {
    for (int i = kBlock - kLanes; i >= 0; i -= kLanes) store(to + 4 * i, load_at(i));
  };
  if (from.dtype == DType::f32) return copy([=](int i) { return load<F32>(from.logits + 4 * i); });
  if (from.dtype == DType::bf16) return copy([=](int i) { return load_bf16(from.logits + 2 * i); });
  copy([=](int i) { return load_f16(from.logits + 2 * i); });
}

inline int64_t bytes_in_rows(const View& logits, int64_t rows) {
  return rows * logits.shape[1] * bytes_in(logits.dtype);
}

// Calls visit(request, j, row) for sampling row j of each request that is not padding, in parallel.
template <class Visit>
void for_each_sampling_row(const Requests& requests, const View& logits, int threads, Visit visit) {
  parallel_for(requests.used(), bytes_in_rows(logits, requests.used()), threads, [&](int64_t r) {
    const int64_t b = requests.owner(r), j = r - requests.sampling(b).first;
    if (j >= 0 && requests.param_slot(b) >= 0) visit(b, j, Row(logits, r));
  });
}
SPECOPS_END_SIMD
