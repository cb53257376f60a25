// x @ weight.T for a few rows of x, in one read of the weights as they lie. It is no op: `generate` alone calls it.
#include "core/args.h"
#include "core/dispatch.h"
#include "core/parallel.h"
#include "simd/vector.h"

SPECOPS_BEGIN_SIMD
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

// For weights that lie as [width, outputs], as GPT-2's do: adds a few of their rows at a time to the outputs.
inline void multiply_columns(const float* x, int64_t rows, const float* weight, int64_t width, float* out,
                             int64_t out_width, int64_t begin, int64_t end) {
  constexpr int kDepth = 2 * kWeightRows, kAcross = kLanes < 16 ? 2 : 1;
  for (int64_t r = 0; r < rows; ++r) std::fill(out + r * out_width + begin, out + r * out_width + end, 0.f);
  for (int64_t i = 0; i < width; i += kDepth) {
    for (int64_t o = begin; o < end; o += kAcross * kLanes) {
      F32 weights[kDepth][kAcross];
#pragma GCC unroll 8
      for (int d = 0; d < kDepth; ++d) {
        const float* own = weight + (i + d) * out_width + o;
        for (int a = 0; a < kAcross; ++a) weights[d][a] = load<F32>(own + a * kLanes);
        __builtin_prefetch(reinterpret_cast<void*>(reinterpret_cast<intptr_t>(own) + 4 * kDepth * out_width), 0, 2);
      }
      for (int64_t r = 0; r < rows; ++r) {
        for (int a = 0; a < kAcross; ++a) {
          F32 total = load<F32>(out + r * out_width + o + a * kLanes);
#pragma GCC unroll 8
          for (int d = 0; d < kDepth; ++d) total += x[r * width + i + d] * weights[d][a];
          store(out + r * out_width + o + a * kLanes, total);
        }
      }
    }
  }
}

// The weight is [outputs, width], and dense in either order. Each size that is contiguous or summed is a multiple
// of 16.
SPECOPS_KERNEL(few_rows_linear) {
  const Tensor& weight = args.get<Tensor>("weight");
  const float *x = args.output<float>("x"), *weights = args.output<float>("weight");
  float* out = args.output<float>("out");
  const int64_t rows = args.integer("rows"), outputs = weight.shape[0], width = weight.shape[1];
  static constexpr decltype(&multiply_tile<1>) kTiles[kInputRows] = {
      multiply_tile<1>, multiply_tile<2>, multiply_tile<3>, multiply_tile<4>, multiply_tile<5>};
  // One run of the outputs for each thread, so that each reads straight through.
  const bool by_columns = weight.strides[1] != 1;
  const int64_t unit = by_columns ? 16 : kWeightRows, units = outputs / unit, runs = args.threads;
  parallel_for(runs, outputs * width * sizeof(float) * 2, args.threads, [&](int64_t run) {
    const int64_t begin = units * run / runs * unit, end = run + 1 < runs ? units * (run + 1) / runs * unit : outputs;
    if (by_columns) return multiply_columns(x, rows, weights, width, out, outputs, begin, end);
    for (int64_t start = begin; start < end; start += kWeightRows) {
      // The last tile steps back to fit.
      const int64_t o = std::min(start, outputs - kWeightRows);
      for (int64_t r = 0; r < rows; r += kInputRows) {
        kTiles[std::min<int64_t>(kInputRows, rows - r) - 1](x + r * width, weights + o * width, width,
                                                            out + r * outputs + o, outputs, r == 0);
      }
    }
  });
}

SPECOPS_END_SIMD
