// x @ weight.T for a few rows of x, in one read of the weights as they lie. It is no op: `generate` alone calls it.

// As many sums as there are registers for.
constexpr int kWeightRows = kVectorBytes == 64 ? 4 : 2, kInputRows = 5;

// Dense fp32 rows of `width` entries, a multiple of 16. Each result is summed in the same order whatever `Rows` is.
template <int Rows>
void multiply_tile(const float* x, const float* weight, int64_t width, float* out, int64_t out_width, bool first) {
  F32 sums[Rows][kWeightRows] = {};
  for (int64_t i = 0; i < width; i += kLanes) {
    F32 weights[kWeightRows];
#pragma GCC unroll 4
    for (int w = 0; w < kWeightRows; ++w) weights[w] = load<F32>(weight + w * width + i);
    // The tile after next, in the order of its addresses. As an integer, since it may lie past the end.
    const intptr_t ahead = reinterpret_cast<intptr_t>(weight) + sizeof(float) * kWeightRows * (2 * width + i);
    for (int line = 0; first && line < kWeightRows * kVectorBytes; line += 64) {
      __builtin_prefetch(reinterpret_cast<void*>(ahead + line), 0, 2);
    }
#pragma GCC unroll 5
    for (int r = 0; r < Rows; ++r) {
      const F32 input = load<F32>(x + r * width + i);
#pragma GCC unroll 4
      for (int w = 0; w < kWeightRows; ++w) sums[r][w] += input * weights[w];
    }
  }
#pragma GCC unroll 5
  for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 4
    for (int w = 0; w < kWeightRows; ++w) out[r * out_width + w] = sum(sums[r][w]);
  }
}

void few_rows_linear(const Args& args) {
  const Tensor& weight = args.get<Tensor>("weight");
  const float *x = args.output<float>("x"), *weights = args.output<float>("weight");
  float* out = args.output<float>("out");
  const int64_t rows = args.integer("rows"), outputs = weight.shape[0], width = weight.shape[1];
  static constexpr decltype(&multiply_tile<1>) kTiles[kInputRows] = {
      multiply_tile<1>, multiply_tile<2>, multiply_tile<3>, multiply_tile<4>, multiply_tile<5>};
  // One run of the weights for each thread, so that each reads straight through.
  const int64_t tiles = outputs / kWeightRows, runs = args.threads;
  parallel_for(runs, outputs * width * sizeof(float) * 2, args.threads, [&](int64_t run) {
    for (int64_t o = tiles * run / runs * kWeightRows; o < tiles * (run + 1) / runs * kWeightRows; o += kWeightRows) {
      for (int64_t r = 0; r < rows; r += kInputRows) {
        kTiles[std::min<int64_t>(kInputRows, rows - r) - 1](x + r * width, weights + o * width, width,
                                                            out + r * outputs + o, outputs, r == 0);
      }
    }
  });
}
