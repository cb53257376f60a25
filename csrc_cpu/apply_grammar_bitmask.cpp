void apply_grammar_bitmask_(const Args& args) {
  const Floats logits = args.floats("logits");
  const Ints bitmask = args.ints("bitmask"), mask_starts = args.ints("mask_starts");
  const Rows rows(args, logits.shape[0]);
  for (int64_t b = 0; b < rows.batch(); ++b) {
    const int64_t count = rows.sampling(b).count;
    if (count > 0 && mask_starts(b) >= 0) check_mask_row(bitmask, b, mask_starts(b), count - 1);
  }
  if (args.check_only) return;

  const int64_t num_words = bitmask.shape[1], direct_blocks = bitmask.steps[1] == 4 ? num_words / kBlockWords : 0;
  for_each_sampling_row(rows, logits, args.threads, [&](int64_t b, int64_t j, const Row row) {
    if (mask_starts(b) < 0) return;
    const int64_t mask_row = mask_starts(b) + j, direct = std::min(direct_blocks, row.blocks());
    keep_in_row(row, direct, reinterpret_cast<const uint32_t*>(bitmask.address(mask_row)));
    for (int64_t block = direct; block < row.blocks(); ++block) {
      uint32_t words[kBlockWords] = {};
      for (int64_t i = 0, w = block * kBlockWords; i < kBlockWords && w < num_words; ++i, ++w) {
        words[i] = static_cast<uint32_t>(bitmask(mask_row, w));
      }
      keep_in_block(row, block, words);
    }
  });
}
