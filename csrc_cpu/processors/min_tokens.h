// Bans the stop ids until a request has generated enough.
#pragma once

#include "../simd/row.h"

SPECOPS_BEGIN_SIMD
// A logit at or below this is masked: `finfo.min`, where an fp32 row may have been bf16 when it was masked. The step's
// edits are not rounded, so for fp16 it is whatever would round to that.
inline float highest_masked(DType dtype) { return dtype == DType::f16 ? -65488.f : -0x1.fep127f; }

// Whether some token is neither masked nor a stop id. Without a grammar the first token already says so.
template <class IsStop>
bool has_unmasked_non_stop(const Row row, IsStop is_stop) {
  const float masked = highest_masked(row.dtype);
  if (!(row.get(0) <= masked) && !is_stop(0)) return true;
  bool found = false;
  for (int64_t block = 0; block < row.blocks() && !found; ++block) {
    if (row.is_banned(block)) continue;
    I32 open{};
    row.for_each_vector(block, [&](int, F32 logits) { open |= ~(logits <= masked); });
    if (!lane_bits(open)) continue;
    row.for_each_selected(
        block, [=](F32 logits) { return ~(logits <= masked); },
        [&](int64_t token, float) { found = found || !is_stop(token); });
  }
  return found;
}

class MinTokens {
 public:
  MinTokens(const Args& args, const Requests& requests)
      : min_tokens_(args.ints("min_tokens")), stop_ids_(args.ints("stop_ids")), num_ids_(args.ints("num_stop_ids")) {
    requests.for_each([&](int64_t, int64_t p) { num_ids_.count_or_all(p, stop_ids_.shape[1]); });
  }
  int64_t missing(int64_t p, int64_t generated) const { return std::max(min_tokens_(p), generated) - generated; }

  // Calls ban(token) for each stop id that a row at this depth must lose.
  template <class Ban>
  void for_each_ban(const Row row, int64_t p, int64_t generated, int64_t depth, Ban ban) const {
    if (depth < 0 || depth >= missing(p, generated)) return;
    const int64_t count = num_ids_.value_or(p, stop_ids_.shape[1]);
    const auto is_stop = [&](int64_t token) {
      for (int64_t i = 0; i < count; ++i) {
        if (stop_ids_(p, i) == token) return true;
      }
      return false;
    };
    const auto still_open = [&](int64_t token) { return row.has(token) && row.get(token) != -kInf; };
    int64_t i = 0;
    while (i < count && !still_open(stop_ids_(p, i))) ++i;
    if (i == count || !has_unmasked_non_stop(row, is_stop)) return;
    for (; i < count; ++i) {
      if (row.has(stop_ids_(p, i))) ban(stop_ids_(p, i));
    }
  }

 private:
  Ints min_tokens_, stop_ids_, num_ids_;
};
SPECOPS_END_SIMD
