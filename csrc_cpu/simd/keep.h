// Bans the tokens whose bits in a mask are clear.
#pragma once

#include "row.h"

SPECOPS_BEGIN_SIMD
// For one block that is in the cache, or has any stride.
[[gnu::always_inline]] inline void keep_in_block(const Row& row, int64_t block, const uint32_t* words) {
  uint32_t all = ~0u, any = 0;
  for (int w = 0; w < kBlockWords; ++w) all &= words[w], any |= words[w];
  if (all == ~0u) return;
  Block spare;
  char* at = row.raw(block, spare);
  row.with_word([&](auto banned) {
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
  row.commit(block, spare);
}

inline void ban_all(const Row& row) {
  constexpr uint32_t kNone[kBlockWords] = {};
  for (int64_t block = 0; block < row.blocks(); ++block) keep_in_block(row, block, kNone);
}

// Copies a block's raw logits into the row `copy`, of one block. Without `words` it bans none.
[[gnu::always_inline]] inline void keep_in_copy(const char* raw, const Row& copy, const uint32_t* words) {
  char* to = copy.contiguous(1);
  copy.with_word([&](auto banned) {
    using Word = decltype(banned);
#pragma GCC unroll 32
    for (int t = 0; t < kBlock; t += kLanesOf<Word>) {
      const auto logits = load<Vec<Word>>(raw + t * sizeof(Word));
      store(to + t * sizeof(Word), words ? kept_lanes(logits, words[t / 32] >> t % 32, banned) : logits);
    }
  });
}

constexpr int kChunkWords = 64, kChunkBlocks = kChunkWords / kBlockWords;

// Bit w: the chunk's word w holds a ban.
inline uint64_t words_with_bans(const uint32_t* words) {
  uint64_t found = 0;
  for (int w = 0; w < kChunkWords; w += kLanes) found |= uint64_t{lane_bits(load<U32>(words + w) != ~0u)} << w;
  return found;
}

// Touches only the cache lines near a ban. Inside a JSON string most hold none.
template <class Word>
inline void keep_in_chunk(char* logits, const uint32_t* words, const Word banned) {
  constexpr int kWordBytes = 32 * sizeof(Word);
  const auto keep_word = [&](int w) {
    for (int t = 0; t < 32; t += kLanesOf<Word>) {
      keep_lanes(logits + (32 * w + t) * sizeof(Word), words[w] >> t, banned);
    }
  };
  uint64_t left = words_with_bans(words);
  if (__builtin_popcountll(left) > kChunkWords * 3 / 4) {
    // Nearly every line: a steady stream is faster than bursts.
    for (int w = 0; w < kChunkWords; ++w) {
      const char* ahead = logits + (kChunkWords + w) * kWordBytes;
      for (int line = 0; line < kWordBytes; line += 64) __builtin_prefetch(ahead + line);
      keep_word(w);
    }
    return;
  }
  for (; left; left &= left - 1) {
    const int w = __builtin_ctzll(left);
    uint32_t bans = ~words[w];
    if (__builtin_popcount(bans) > 8) {
      keep_word(w);
    } else {
      // A plain store does not wait for its line, as a blend would.
      for (; bans; bans &= bans - 1) store(logits + (32 * w + __builtin_ctz(bans)) * sizeof(Word), banned);
    }
  }
}

// For the first `blocks` blocks of a row that comes from memory.
inline void keep_in_row(const Row row, int64_t blocks, const uint32_t* words) {
  int64_t block = 0;
  row.with_word([&](auto banned) {
    const int64_t whole = std::min(blocks, row.size / kBlock) / kChunkBlocks * kChunkBlocks;
    char* logits = row.contiguous(whole);
    for (; logits && block < whole; block += kChunkBlocks) {
      keep_in_chunk(logits + block * kBlock * sizeof(banned), words + block * kBlockWords, banned);
    }
  });
  for (; block < blocks; ++block) keep_in_block(row, block, words + block * kBlockWords);
}
SPECOPS_END_SIMD
