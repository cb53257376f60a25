// Finds each row's words in a grammar's bitmask.
#pragma once

#include "../simd/row.h"

SPECOPS_BEGIN_SIMD
class Grammar {
 public:
  Grammar(const Args& args, const Requests& requests)
      : bitmask_(args.ints("bitmask")), starts_(args.ints("mask_starts")) {
    requests.for_each([&](int64_t b, int64_t) {
      if (applies_to(b)) check_mask_row(bitmask_, b, starts_(b), requests.sampling(b).count - 1);
    });
  }
  bool applies_to(int64_t b) const { return starts_.value_or(b, -1) >= 0; }

  // Calls visit(first block, number of blocks, their words) until it has covered the mask of sampling row j.
  template <class Visit>
  void for_each_run(int64_t b, int64_t j, int64_t blocks, Visit visit) const {
    const int64_t mask_row = starts_(b) + j, num_words = bitmask_.shape[1];
    const int64_t direct = std::min(bitmask_.steps[1] == 4 ? num_words / kBlockWords : 0, blocks);
    if (direct > 0) visit(0, direct, reinterpret_cast<const uint32_t*>(bitmask_.address(mask_row)));
    for (int64_t block = direct; block < blocks; ++block) {
      uint32_t words[kBlockWords] = {};
      for (int64_t i = 0, w = block * kBlockWords; i < kBlockWords && w < num_words; ++i, ++w) {
        words[i] = static_cast<uint32_t>(bitmask_(mask_row, w));
      }
      visit(block, 1, words);
    }
  }

 private:
  Ints bitmask_, starts_;
};
SPECOPS_END_SIMD
