inline int32_t rank_of(const Profile& profile, const float logit) {
  I32 larger_ones{};
  for (int64_t block = 0; block < profile.row.blocks(); ++block) {
    if (profile.block_max[block] <= logit) continue;
    profile.row.for_each_vector(block, [&](int, F32 logits) { larger_ones -= logits > logit; });
  }
  return 1 + reduce<int32_t>(larger_ones, [](auto a, auto b) { return a + b; });
}

struct Likely {
  float score;
  int32_t token;
};

inline std::vector<Likely> likeliest(const Profile& profile, int64_t count) {
  if (count == 0) return {};
  const float floor = find_cut(profile, -FLT_MAX, static_cast<double>(count), [=](F32) { return splat(1.f); });
  Leaders<Likely> leaders(count);
  for (int64_t block = 0; block < profile.row.blocks(); ++block) {
    if (profile.block_max[block] < floor || profile.block_max[block] <= leaders.bar()) continue;
    profile.row.for_each_selected(
        block, [=](F32 logits) { return logits >= floor; },
        [&](int64_t token, float logit) { leaders.offer({logit, static_cast<int32_t>(token)}); });
  }
  return std::move(leaders.entries);
}

// The four outputs of logprobs, which start as padding.
class Scores {
 public:
  explicit Scores(const Args& args)
      : logprobs_(args.filled("token_logprobs", 0.f)),
        top_logprobs_(args.filled("top_logprobs", -kInf)),
        ranks_(args.filled("ranks", -1)),
        top_ids_(args.filled("top_ids", -1)),
        top_n_(args.get<Tensor>("top_ids").shape[2]) {}

  // `next` is the row to start loading meanwhile.
  void score(const Profile& profile, int64_t token, const Row& next, int64_t entry) const {
    logprobs_[entry] = std::numeric_limits<float>::quiet_NaN();
    if (profile.status() != kOk) return;
    const double log_mass = std::log(profile.mass(Scale(profile.top, 1), -kInf, &next));
    const auto logprob = [&](double logit) { return static_cast<float>(logit - profile.top - log_mass); };
    logprobs_[entry] = logprob(profile.row.get(token));
    ranks_[entry] = rank_of(profile, profile.row.get(token));
    int64_t place = entry * top_n_;
    for (const Likely& likely : likeliest(profile, top_n_)) {
      top_ids_[place] = likely.token;
      top_logprobs_[place++] = logprob(likely.score);
    }
  }

 private:
  float *logprobs_, *top_logprobs_;
  int32_t *ranks_, *top_ids_;
  int64_t top_n_;
};

void token_logprobs(const Args& args) {
  const Floats logits = args.floats("logits");
  const Ints token_ids = args.ints("token_ids"), num_tokens = args.ints("num_tokens"), path = args.ints("path");
  const int64_t width = token_ids.shape[1], vocab = logits.shape[1];
  const bool prompt = args.flag("prompt");
  const Rows rows(args, logits.shape[0]);

  struct Job {
    int64_t row, token, entry;
  };
  std::vector<Job> jobs;
  for (int64_t b = 0; b < rows.batch(); ++b) {
    const Span own = prompt ? rows.prompt(b) : rows.sampling(b);
    for (int64_t j = 0, count = own.count == 0 ? 0 : num_tokens.count_or_all(b, width); j < count; ++j) {
      const int64_t token = token_ids(b, j), place = path ? path(b, j) : j;
      if (token < 0 || place < 0 || place >= own.count) continue;
      if (token >= vocab) refuse("token_ids[", b, ", ", j, "] is ", token, " but logits has ", vocab, " columns");
      jobs.push_back({own.first + place, token, b * width + j});
    }
  }
  if (args.check_only) return;

  const Scores scores(args);
  const int64_t num_jobs = jobs.size();
  parallel_for(num_jobs, bytes_in_rows(logits, num_jobs), args.threads, [&](int64_t i) {
    const Row next(logits, jobs[std::min(i + 1, num_jobs - 1)].row);
    scores.score(Profile(Row(logits, jobs[i].row)), jobs[i].token, next, jobs[i].entry);
  });
}
