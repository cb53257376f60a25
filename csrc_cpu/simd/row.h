// One row of logits, in any float dtype and with any stride, handled in blocks of 256 tokens.

constexpr int kBlock = 256;
constexpr int kBlockWords = kBlock / 32;

inline int64_t blocks_in(int64_t tokens) { return (tokens + kBlock - 1) / kBlock; }

struct alignas(64) Block {
  float values[kBlock];
};

class Row {
 public:
  Row(const View& matrix, int64_t i) : Row(matrix.address(i), matrix, 1) {}
  Row(const View& cube, int64_t i, int64_t j) : Row(cube.address(i, j), cube, 2) {}

  int64_t blocks() const { return blocks_in(size); }
  bool has(int64_t token) const { return token >= 0 && token < size; }
  float get(int64_t token) const { return read_float(data_ + token * step_, dtype); }
  void set(int64_t token, float value) const { write_float(data_ + token * step_, dtype, value); }
  void ban(int64_t token) const {
    with_word([&](auto banned) { write(data_ + token * step_, banned); });
  }

  // Calls visit(the bits of -inf), as the signed integer type that is as wide as a logit.
  template <class Visit>
  auto with_word(Visit visit) const -> decltype(visit(int32_t{})) {
    if (dtype == DType::f32) return visit(static_cast<int32_t>(0xff800000));
    return visit(static_cast<int16_t>(dtype == DType::f16 ? 0xfc00 : 0xff80));
  }

  // A block's raw logits, contiguous and padded with -inf: in place where they already are so, else in `spare`.
  char* raw(int64_t block, Block& spare) const {
    return block < direct_blocks_ ? data_ + block * kBlock * step_ : gather(block, spare);
  }

  // Calls visit(offset in the block, logits as fp32) for each vector of a block.
  template <class Visit>
  [[gnu::always_inline]] void for_each_vector(int64_t block, Visit visit) const {
    Block spare;
    const char* from = raw(block, spare);
    if (dtype == DType::f32) {
      for (int i = 0; i < kBlock; i += kLanes) visit(i, load<F32>(from + 4 * i));
    } else if (dtype == DType::bf16) {
      for (int i = 0; i < kBlock; i += kLanes) visit(i, load_bf16(from + 2 * i));
    } else {
      for (int i = 0; i < kBlock; i += kLanes) visit(i, load_f16(from + 2 * i));
    }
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

  // Bans the tokens of a block whose bits are clear.
  [[gnu::always_inline]] void keep(int64_t block, const uint32_t* words) const {
    uint32_t all = ~0u, any = 0;
    for (int w = 0; w < kBlockWords; ++w) all &= words[w], any |= words[w];
    if (all == ~0u) return;
    Block spare;
    char* at = raw(block, spare);
    with_word([&](auto banned) {
      using Word = decltype(banned);
      if (any == 0) {
        for (int t = 0; t < kBlock; t += kLanesOf<Word>) store(at + t * sizeof(Word), splat(banned));
      } else {
#pragma GCC unroll 32
        for (int t = 0; t < kBlock; t += kLanesOf<Word>) {
          keep_lanes(at + t * sizeof(Word), words[t / 32] >> t % 32, banned);
        }
      }
    });
    if (block >= direct_blocks_) scatter(block, spare);
  }

  int64_t size;
  DType dtype;

 private:
  Row(char* data, const View& view, int dim)
      : size(view.shape[dim]), dtype(view.dtype), data_(data), step_(view.steps[dim]) {
    direct_blocks_ = step_ == (dtype == DType::f32 ? 4 : 2) ? size / kBlock : 0;
  }

  [[gnu::noinline]] char* gather(int64_t block, Block& spare) const {
    char* to = reinterpret_cast<char*>(&spare);
    with_word([&](auto banned) {
      using Word = decltype(banned);
      for (int64_t i = 0, token = block * kBlock; i < kBlock; ++i, ++token) {
        write(to + i * sizeof(Word), token < size ? read<Word>(data_ + token * step_) : banned);
      }
    });
    return to;
  }

  [[gnu::noinline]] void scatter(int64_t block, const Block& spare) const {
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
};

inline int64_t bytes_in_rows(const View& logits, int64_t rows) {
  return rows * logits.shape[1] * (logits.dtype == DType::f32 ? 4 : 2);
}

// Calls visit(request, j, row) for sampling row j of each request, in parallel.
template <class Visit>
void for_each_sampling_row(const Rows& rows, const View& logits, int threads, Visit visit) {
  parallel_for(rows.used(), bytes_in_rows(logits, rows.used()), threads, [&](int64_t r) {
    const int64_t b = rows.owner(r), j = r - rows.sampling(b).first;
    if (j >= 0) visit(b, j, Row(logits, r));
  });
}
