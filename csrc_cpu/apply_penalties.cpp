// The distinct tokens seen so far, each with how often it is in the output.
class SeenTokens {
 public:
  struct Entry {
    int32_t token, count;
  };

  explicit SeenTokens(int64_t most) {
    while ((int64_t{1} << bits_) < 2 * most) ++bits_;
    positions_.resize(size_t{1} << bits_);
    entries.reserve(most);
  }
  void add(int64_t token, bool in_output) {
    size_t bucket = static_cast<uint32_t>(token) * 0x9E3779B1u >> (32 - bits_);
    while (positions_[bucket] && entries[positions_[bucket] - 1].token != token) {
      bucket = (bucket + 1) & (positions_.size() - 1);
    }
    if (!positions_[bucket]) {
      entries.push_back({static_cast<int32_t>(token), 0});
      positions_[bucket] = static_cast<uint32_t>(entries.size());
    }
    entries[positions_[bucket] - 1].count += in_output;
  }

  std::vector<Entry> entries;

 private:
  int bits_ = 4;
  std::vector<uint32_t> positions_;  // One more than an entry's position; 0 is empty.
};

void apply_penalties_(const Args& args) {
  const Floats logits = args.floats("logits"), repetition = args.floats("repetition");
  const Floats frequency = args.floats("frequency"), presence = args.floats("presence");
  const Requests requests(args, logits, repetition ? repetition : frequency ? frequency : presence);
  const Context context(args, requests);
  int64_t bytes = 0;
  requests.for_each([&](int64_t b, int64_t p) {
    if (context.slot(b) < 0) return;
    for (const Floats* penalty : {&repetition, &frequency, &presence}) {
      if (!std::isfinite(penalty->value_or(p, 0))) refuse(penalty->name, "[", p, "] must be finite");
    }
    if (repetition.value_or(p, 1) <= 0) refuse("repetition[", p, "] is ", repetition(p), " but must be positive");
    bytes += 64 * context.lengths(context.slot(b)) * requests.sampling(b).count;
  });
  if (args.check_only) return;

  parallel_for(requests.batch(), bytes, args.threads, [&](int64_t b) {
    const int64_t p = requests.param_slot(b), slot = context.slot(b);
    if (p < 0 || slot < 0) return;
    const float factor = repetition.value_or(p, 1), each = frequency.value_or(p, 0), once = presence.value_or(p, 0);
    if (factor == 1 && each == 0 && once == 0) return;
    const Span rows = requests.sampling(b);
    const int64_t vocab = logits.shape[1], length = context.lengths(slot), prompt = context.prompt_lengths(slot);
    const int64_t first = factor == 1 ? prompt : 0;
    SeenTokens seen(std::min(length - first + rows.count, vocab));
    const auto add = [&](int64_t token, bool in_output) {
      if (token >= 0 && token < vocab) seen.add(token, in_output);
    };
    for (int64_t i = first; i < length; ++i) add(context.tokens(slot, i), i >= prompt);
    for (int64_t j = 0; j < rows.count; ++j) {
      const Row row(logits, rows.first + j);
      for (const auto [token, count] : seen.entries) {
        const float logit = row.get(token), scaled = logit > 0 ? logit / factor : logit * factor;
        // Through double, where each product is exact: a fused multiply-add then cannot change the result.
        const auto often = static_cast<float>(double{each} * count);
        row.set(token, count > 0 ? static_cast<float>(double{scaled} - often) - once : scaled);
      }
      add(context.drafts.at(b, rows, j), true);
    }
  });
}
