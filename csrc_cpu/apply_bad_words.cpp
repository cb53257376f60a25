void apply_bad_words_(const Args& args) {
  const Floats logits = args.floats("logits");
  const Ints word_tokens = args.ints("word_tokens"), word_offsets = args.ints("word_offsets");
  const Ints num_words = args.ints("num_words");
  const Requests requests(args, logits, word_tokens);
  const Context context(args, requests);
  const int64_t most_words = word_offsets.shape[1] - 1;
  int64_t bytes = 0;
  requests.for_each([&](int64_t b, int64_t p) {
    if (context.slot(b) < 0) return;
    const int64_t count = num_words.count_or_all(p, most_words);
    for (int64_t i = 0; i < count; ++i) {
      const int64_t begin = word_offsets(p, i), end = word_offsets(p, i + 1);
      if (begin < 0 || end < begin || end > word_tokens.shape[1]) {
        refuse("word_offsets[", p, "] gives word ", i, " the range ", begin, " to ", end, ", but word_tokens has ",
               word_tokens.shape[1], " columns");
      }
    }
    bytes += 64 * count * requests.sampling(b).count;
  });
  if (args.check_only) return;

  parallel_for(requests.batch(), bytes, args.threads, [&](int64_t b) {
    const int64_t p = requests.param_slot(b), slot = context.slot(b);
    if (p < 0 || slot < 0) return;
    const Span rows = requests.sampling(b);
    const int64_t length = context.lengths(slot), prompt = context.prompt_lengths(slot);
    const auto token_at = [&](int64_t i) {
      return i < length ? context.tokens(slot, i) : context.drafts.at(b, rows, i - length);
    };
    for (int64_t word = 0; word < num_words.value_or(p, most_words); ++word) {
      const int64_t begin = word_offsets(p, word), prefix = word_offsets(p, word + 1) - begin - 1;
      if (prefix < 0) continue;
      const int64_t last = word_tokens(p, begin + prefix);
      if (last < 0 || last >= logits.shape[1]) continue;
      for (int64_t j = std::max<int64_t>(prefix - (length - prompt), 0); j < rows.count; ++j) {
        const int64_t start = length + j - prefix;
        int64_t i = 0;
        while (i < prefix && word_tokens(p, begin + i) == token_at(start + i) && token_at(start + i) >= 0) ++i;
        if (i == prefix) Row(logits, rows.first + j).ban(last);
      }
    }
  });
}
