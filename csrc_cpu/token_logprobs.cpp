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

void token_logprobs(const Args& args) {
  const Floats logits = args.floats("logits");
  const Ints token_ids = args.ints("token_ids"), num_tokens = args.ints("num_tokens");
  const int64_t top_n = args.integer("top_n"), width = token_ids.shape[1];
  const bool prompt = args.flag("prompt");
  const Rows rows(args, logits.shape[0]);
  float *logprobs = args.output<float>("token_logprobs"), *top_logprobs = args.output<float>("top_logprobs");
  int32_t *ranks = args.output("ranks"), *top_ids = args.output("top_ids");

  struct Job {
    int64_t row, token, entry;
  };
  std::vector<Job> jobs;
  for (int64_t b = 0; b < rows.batch(); ++b) {
    const Span own = prompt ? rows.prompt(b) : rows.sampling(b);
    const int64_t count = own.count == 0 ? 0 : std::min(own.count, num_tokens.count_or_all(b, width));
    for (int64_t j = 0; j < count; ++j) {
      const int64_t token = token_ids(b, j), vocab = logits.shape[1];
      if (token >= vocab) refuse("token_ids[", b, ", ", j, "] is ", token, " but logits has ", vocab, " columns");
      if (token >= 0) jobs.push_back({own.first + j, token, b * width + j});
    }
  }
  if (args.check_only) return;

  const int64_t entries = rows.batch() * width, num_jobs = jobs.size();
  std::fill_n(logprobs, entries, 0.f);
  std::fill_n(ranks, entries, -1);
  std::fill_n(top_ids, entries * top_n, -1);
  std::fill_n(top_logprobs, entries * top_n, -kInf);
  parallel_for(num_jobs, bytes_in_rows(logits, num_jobs), args.threads, [&](int64_t i) {
    const Job job = jobs[i];
    const Profile profile(Row(logits, job.row));
    logprobs[job.entry] = std::numeric_limits<float>::quiet_NaN();
    if (profile.status != kOk) return;
    const Row next(logits, jobs[std::min(i + 1, num_jobs - 1)].row);
    const double log_mass = std::log(profile.mass(Scale(profile.top, 1), -kInf, &next));
    const auto logprob = [&](double logit) { return static_cast<float>(logit - profile.top - log_mass); };
    logprobs[job.entry] = logprob(profile.row.get(job.token));
    ranks[job.entry] = rank_of(profile, profile.row.get(job.token));
    int64_t place = job.entry * top_n;
    for (const Likely& likely : likeliest(profile, top_n)) {
      top_ids[place] = likely.token;
      top_logprobs[place++] = logprob(likely.score);
    }
  });
}
