void apply_allowed_tokens_(const Args& args) {
  const Floats logits = args.floats("logits");
  const Ints token_ids = args.ints("token_ids"), num_ids = args.ints("num_ids");
  const Requests requests(args, logits, token_ids);
  requests.for_each([&](int64_t, int64_t p) { num_ids.count_or_all(p, token_ids.shape[1]); });
  if (args.check_only) return;

  for_each_sampling_row(requests, logits, args.threads, [&](int64_t b, int64_t, const Row row) {
    const int64_t p = requests.param_slot(b);
    if (p < 0) return;
    std::vector<uint32_t> words;
    for (int64_t i = 0, count = num_ids.value_or(p, token_ids.shape[1]); i < count; ++i) {
      const int64_t token = token_ids(p, i);
      if (token >= 0 && words.empty()) words.resize(row.blocks() * kBlockWords);
      if (row.has(token)) words[token / 32] |= 1u << token % 32;
    }
    if (!words.empty()) keep_in_row(row, row.blocks(), words.data());
  });
}
