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
    std::vector<float> values(seen.entries.size() + rows.count + kLanes), often(values), present(values);
    for (int64_t j = 0; j < rows.count; ++j) {
      const Row row(logits, rows.first + j);
      // Reading first keeps many cache misses in flight, and whole vectors need no branch on a logit's sign.
      for (size_t i = 0; i < seen.entries.size(); ++i) {
        values[i] = row.get(seen.entries[i].token);
        often[i] = seen.entries[i].count > 0 ? each * static_cast<float>(seen.entries[i].count) : 0.f;
        present[i] = seen.entries[i].count > 0 ? once : 0.f;
      }
      for (size_t i = 0; i < seen.entries.size(); i += kLanes) {
        const F32 logit = load<F32>(&values[i]), scaled = logit > 0 ? logit / factor : logit * factor;
        store(&values[i], scaled - load<F32>(&often[i]) - load<F32>(&present[i]));
      }
      for (size_t i = 0; i < seen.entries.size(); ++i) row.set(seen.entries[i].token, values[i]);
      add(context.drafts.at(b, rows, j), true);
    }
  });
}
