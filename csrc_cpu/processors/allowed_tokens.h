// Bans every token that a request's list lacks.
#pragma once

#include "../simd/row.h"

SPECOPS_BEGIN_SIMD
class AllowedTokens {
 public:
  AllowedTokens(const Ints& token_ids, const Ints& num_ids, const Requests& requests)
      : token_ids_(token_ids), num_ids_(num_ids) {
    requests.for_each([&](int64_t, int64_t p) { num_ids.count_or_all(p, token_ids.shape[1]); });
  }

  // A mask of whole blocks; empty if the request lists nothing.
  std::vector<uint32_t> mask(int64_t p, int64_t vocab) const {
    std::vector<uint32_t> words;
    for (int64_t i = 0, count = num_ids_.value_or(p, token_ids_.shape[1]); i < count; ++i) {
      const int64_t token = token_ids_(p, i);
      if (token >= 0 && words.empty()) words.resize(blocks_in(vocab) * kBlockWords);
      if (token >= 0 && token < vocab) words[token / 32] |= 1u << token % 32;
    }
    return words;
  }

 private:
  Ints token_ids_, num_ids_;
};
SPECOPS_END_SIMD
