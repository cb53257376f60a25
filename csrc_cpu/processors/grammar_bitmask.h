// Finds each row's words in a grammar's bitmask.
#pragma once

#include "../simd/row.h"

SPECOPS_BEGIN_SIMD
class Grammar {
 public:
  Grammar(const Args& args, const Requests& requests)
      : bitmask_(args.ints("bitmask")), starts_(args.ints("mask_starts")), rows_(args.ints("mask_rows")) {
    requests.for_each([&](int64_t b, int64_t) {
      const int64_t count = requests.sampling(b).count;
      if (starts_.value_or(b, -1) >= 0) check_mask_row(bitmask_, b, starts_(b), count - 1);
      if (rows_) check_rows(b, count);
    });
  }
  bool applies_to(int64_t b, int64_t j) const { return row_of(b, j) != kNoGrammar; }

  // Calls visit(first block, number of blocks, their words) until it has covered the mask of sampling row j.
  template <class Visit>
  void for_each_run(int64_t b, int64_t j, int64_t blocks, Visit visit) const {
    const int64_t mask_row = row_of(b, j), num_words = mask_row == kDead ? 0 : bitmask_.shape[1];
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
  int64_t row_of(int64_t b, int64_t j) const {
    return rows_ ? rows_(b, j) : starts_.value_or(b, -1) < 0 ? kNoGrammar : starts_(b) + j;
  }
  void check_rows(int64_t b, int64_t count) const {
    if (count > rows_.shape[1]) {
      refuse("cu_rows gives request ", b, " ", count, " sampling rows, but mask_rows has room for ", rows_.shape[1]);
    }
    for (int64_t j = 0; j < count; ++j) {
      if (rows_(b, j) < kDead || rows_(b, j) >= bitmask_.shape[0]) {
        refuse("mask_rows[", b, ", ", j, "] is ", rows_(b, j), " but must be -2, -1 or one of the ", bitmask_.shape[0],
               " rows of bitmask");
      }
    }
  }

  Ints bitmask_, starts_, rows_;
};
SPECOPS_END_SIMD
