inline bool mask_allows(const Ints& bitmask, int64_t row, int64_t token) {
  return token / 32 < bitmask.shape[1] && bitmask(row, token / 32) >> token % 32 & 1;
}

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

void apply_grammar_bitmask_(const Args& args) {
  const Floats logits = args.floats("logits");
  const Requests requests(args, logits, logits);
  const Grammar grammar(args, requests);
  if (args.check_only) return;

  for_each_sampling_row(requests, logits, args.threads, [&](int64_t b, int64_t j, const Row row) {
    if (!grammar.applies_to(b)) return;
    grammar.for_each_run(b, j, row.blocks(), [&](int64_t first, int64_t count, const uint32_t* words) {
      first == 0 ? keep_in_row(row, count, words) : keep_in_block(row, first, words);
    });
  });
}
