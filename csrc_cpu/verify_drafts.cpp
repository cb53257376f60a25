enum Stream : uint32_t { kPlainDraw = 0, kAcceptance = 2, kRecoveryDraw = 3 };

// A row read as probabilities: as it stands, or through a softmax.
class Distribution {
 public:
  explicit Distribution(const Row& row) : row_(row) {}
  Distribution(const Profile& profile, const Scale scale)
      : row_(profile.row), scale_(scale), normaliser_(static_cast<float>(1 / profile.mass(scale))) {}

  // In double, so that a tiny probability stays positive.
  double operator()(int64_t token) const {
    return scale_ ? std::exp(double{(*scale_)(row_.get(token))}) * normaliser_ : row_.get(token);
  }
  template <class Visit>
  void for_each_vector(int64_t block, Visit visit) const {
    if (!scale_) return row_.for_each_vector(block, [&](int i, F32 given) { visit(i, given > 0 ? given : F32{}); });
    const Scale scale = *scale_;
    row_.for_each_vector(block, [&](int i, F32 logits) { visit(i, scale.weight(logits) * normaliser_); });
  }

 private:
  Row row_;
  std::optional<Scale> scale_;
  float normaliser_ = 1;
};

// A token drawn from max(p - q, 0), or -1 if nothing is left.
inline int64_t draw_residual(const Profile& target, const Distribution& p, const Distribution& q, const Noise& noise) {
  Block left;
  const auto subtract = [&](int64_t block) {
    F32 total{};
    p.for_each_vector(block, [&](int i, F32 mass) { store(left.values + i, mass); });
    q.for_each_vector(block, [&](int i, F32 mass) {
      const F32 rest = larger(load<F32>(left.values + i) - mass, F32{});
      store(left.values + i, rest >= FLT_MIN ? rest : F32{});
      total += load<F32>(left.values + i);
    });
    return sum(total);
  };
  const auto take_logs = [](float* masses, int64_t count) {
    for (int64_t i = 0; i < count; i += kLanes) {
      const F32 mass = load<F32>(masses + i);
      store(masses + i, mass > 0 ? log(mass) : splat(-kInf));
    }
  };
  const int64_t blocks = target.row.blocks();
  std::vector<float> masses(target.block_max.size());
  for (int64_t block = 0; block < blocks; ++block) {
    if (target.block_max[block] > -kInf) masses[block] = subtract(block);
  }
  if (*std::max_element(masses.begin(), masses.end()) == 0) return -1;
  take_logs(masses.data(), blocks);
  const int64_t winner = noise.race(kRecoveryDraw, 0, masses.data(), blocks);
  subtract(winner);
  take_logs(left.values, kBlock);
  return winner * kBlock + noise.race(kRecoveryDraw + 1, winner * kBlock, left.values, kBlock);
}

struct Outcome {
  int64_t token;
  bool accepted;
};

inline Outcome rejection_sample(const Profile& target, const Scale scale, const std::optional<Distribution>& q,
                                int64_t draft, const Noise& noise) {
  const bool known = target.row.has(draft);
  if (!q || (known && !((*q)(draft) > 0))) return {draw(target, scale, noise, kPlainDraw), false};
  const Distribution p(target, scale);
  if (known && noise.uniform(kAcceptance, 0)[0] * (*q)(draft) < p(draft)) return {draft, true};
  const int64_t token = draw_residual(target, p, *q, noise);
  return {token >= 0 ? token : draw(target, scale, noise, kRecoveryDraw), false};
}

void verify_drafts(const Args& args) {
  const Floats logits = args.floats("logits"), temperature = args.floats("temperature");
  const Floats draft_probs = args.floats("draft_probs"), draft_logits = args.floats("draft_logits");
  const Ints seeds = args.ints("seeds"), seq_lens = args.ints("seq_lens"), num_acceptable = args.ints("num_acceptable");
  const bool scaled_logits = args.flag("scaled_logits");
  const Requests requests(args, logits, temperature);
  const Drafts drafts(args);
  int32_t *new_tokens = args.output("new_tokens"), *num_new = args.output("num_new"), *status = args.output("status");
  requests.for_each([&](int64_t b, int64_t p) {
    drafts.check(b, requests.sampling(b));
    check_temperature(temperature, p);
    seq_lens.count(b, INT32_MAX);
    if (num_acceptable) num_acceptable.count(b);
  });
  if (args.check_only) return;

  const auto sample = [&](const Profile& target, int64_t b, int64_t p, int64_t j, int64_t draft) -> Outcome {
    const auto matching = [=](int64_t token) { return Outcome{token, token == draft}; };
    if (temperature(p) < kGreedyBelow) return matching(target.argmax());
    const Scale scale(target.top, scaled_logits ? 1 : temperature(p));
    const Noise noise(seeds(p), seq_lens(b) + j);
    if (!draft_probs && !draft_logits) return matching(draw(target, scale, noise, kPlainDraw));
    std::optional<Distribution> q;
    if (draft >= 0 && draft_probs) {
      q.emplace(Row(draft_probs, b, j));
    } else if (draft >= 0) {
      const Profile drafted(Row(draft_logits, p, j));
      if (drafted.status == kOk) q.emplace(drafted, Scale(drafted.top, temperature(p)));
    }
    return rejection_sample(target, scale, q, draft, noise);
  };

  const int64_t batch = requests.batch(), width = drafts.slots + 1;
  std::fill_n(new_tokens, batch * width, -1);
  parallel_for(batch, bytes_in_rows(logits, requests.used()), args.threads, [&](int64_t b) {
    num_new[b] = 0;
    status[b] = kOk;
    const int64_t p = requests.param_slot(b);
    const Span rows = requests.sampling(b);
    for (int32_t j = 0; p >= 0 && j < rows.count; ++j) {
      const Profile target(Row(logits, rows.first + j));
      if ((status[b] = target.status) != kOk) return;
      const Outcome outcome = sample(target, b, p, j, drafts.at(b, rows, j));
      new_tokens[b * width + j] = static_cast<int32_t>(outcome.token);
      num_new[b] = j + 1;
      if (!outcome.accepted || j >= num_acceptable.value_or(b, width)) return;
    }
  });
}
