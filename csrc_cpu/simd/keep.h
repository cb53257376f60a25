// Bans the tokens whose bits in a mask are clear.

constexpr int kBlockWords = kBlock / 32;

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

// Touches only the cache lines that hold a ban, and asks for them a chunk early. Inside a JSON string most hold none.
template <class Word>
class LineMasker {
 public:
  static constexpr int kChunkWords = 64, kChunkBlocks = kChunkWords / kBlockWords;

  static void run(char* logits, const uint32_t* words, int64_t chunks, const Word banned) {
    const auto keep_line = [&](int word, int first) {
      for (int t = first; t < first + kLineTokens; t += kLanesOf<Word>) {
        keep_lanes(logits + (32 * word + t) * sizeof(Word), words[word] >> t, banned);
      }
    };
    const auto prefetch_next = [&](int word, int first) {
      __builtin_prefetch(logits + kChunkBytes + (32 * word + first) * sizeof(Word));
    };
    Lines lines = lines_with_bans(words);
    for (int64_t chunk = 1; chunk <= chunks; ++chunk, logits += kChunkBytes, words += kChunkWords) {
      const Lines next = chunk < chunks ? lines_with_bans(words + kChunkWords) : Lines{};
      if (lines.count + next.count > 3 * kChunkBytes / 128) {
        // Nearly every line: a steady stream is faster than bursts.
        for (int word = 0; word < kChunkWords; ++word) {
          for (int first = 0; first < 32; first += kLineTokens) prefetch_next(word, first), keep_line(word, first);
        }
      } else {
        for_each_line(next, prefetch_next);
        for_each_line(lines, keep_line);
      }
      lines = next;
    }
  }

 private:
  static constexpr int kLineTokens = 64 / sizeof(Word), kLinesInWord = 32 / kLineTokens;
  static constexpr int kChunkBytes = kChunkWords * 32 * sizeof(Word);

  // Bit w of part p: line p of the chunk's word w holds a ban.
  struct Lines {
    uint64_t parts[kLinesInWord] = {};
    int count = 0;
  };

  template <class Visit>
  static void for_each_line(const Lines& lines, Visit visit) {
    for (int part = 0; part < kLinesInWord; ++part) {
      for (uint64_t bits = lines.parts[part]; bits; bits &= bits - 1) visit(__builtin_ctzll(bits), part * kLineTokens);
    }
  }

  static Lines lines_with_bans(const uint32_t* words) {
    Lines lines;
    for (int w = 0; w < kChunkWords; w += kLanes) {
      for (int part = 0; part < kLinesInWord; ++part) {
        const U32 bans = ~load<U32>(words + w) >> part * kLineTokens << (32 - kLineTokens);
        lines.parts[part] |= uint64_t{lane_bits(bans != 0)} << w;
      }
    }
    for (const uint64_t bits : lines.parts) lines.count += __builtin_popcountll(bits);
    return lines;
  }
};

// For the first `blocks` blocks of a row that comes from memory.
inline void keep_in_row(const Row row, int64_t blocks, const uint32_t* words) {
  int64_t block = 0;
  row.with_word([&](auto banned) {
    using Masker = LineMasker<decltype(banned)>;
    const int64_t chunks = std::min(blocks, row.size / kBlock) / Masker::kChunkBlocks;
    char* logits = row.contiguous(chunks * Masker::kChunkBlocks);
    if (chunks == 0 || !logits) return;
    Masker::run(logits, words, chunks, banned);
    block = chunks * Masker::kChunkBlocks;
  });
  for (; block < blocks; ++block) keep_in_block(row, block, words + block * kBlockWords);
}
