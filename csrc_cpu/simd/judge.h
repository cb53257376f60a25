// Judges one row alone: the token that it emits, and whether the walk may go on from it.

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

struct Verdict {
  int64_t token;
  bool goes_on;         // To a child that holds the token, if there is one.
  Status status = kOk;  // With any other, there is no token.
};

inline Verdict rejection_sample(const Profile& target, const Scale scale, const std::optional<Distribution>& q,
                                int64_t draft, const Noise& noise) {
  const bool known = target.row.has(draft);
  if (!q || (known && !((*q)(draft) > 0))) return {draw(target, scale, noise, kPlainDraw), false};
  const Distribution p(target, scale);
  if (known && noise.uniform(kAcceptance, 0)[0] * (*q)(draft) < p(draft)) return {draft, true};
  const int64_t token = draw_residual(target, p, *q, noise);
  return {token >= 0 ? token : draw(target, scale, noise, kRecoveryDraw), false};
}

class Judge {
 public:
  Judge(const Args& args, const Requests& requests)
      : temperature_(args.floats("temperature")),
        draft_probs_(args.floats_if_declared("draft_probs")),
        draft_logits_(args.floats_if_declared("draft_logits")),
        seeds_(args.ints("seeds")),
        num_acceptable_(args.ints("num_acceptable")),
        scaled_logits_(args.declared("scaled_logits") && args.flag("scaled_logits")) {
    requests.for_each([&](int64_t b, int64_t p) {
      check_temperature(temperature_, p);
      if (num_acceptable_) num_acceptable_.count(b);
    });
  }

  // `target` is sampling row j of request b, whose length before the step is `length`.
  Verdict operator()(const Profile& target, int64_t b, int64_t p, const Tree& tree, int64_t j, int64_t length) const {
    const Verdict verdict = sample(target, b, p, tree, j, length + tree[j].depth);
    return {verdict.token, verdict.goes_on && tree[j].depth < num_acceptable_.value_or(b, INT32_MAX)};
  }

 private:
  Verdict sample(const Profile& target, int64_t b, int64_t p, const Tree& tree, int64_t j, int64_t position) const {
    if (temperature_(p) < kGreedyBelow) return {target.argmax(), true};
    const Scale scale(target.top, scaled_logits_ ? 1 : temperature_(p));
    const Noise noise(seeds_(p), position);
    if (!draft_probs_ && !draft_logits_) return {draw(target, scale, noise, kPlainDraw), true};
    // Only a chain comes with a distribution.
    const int64_t draft = j + 1 < tree.rows() ? tree[j + 1].token : -1;
    std::optional<Distribution> q;
    if (draft >= 0 && draft_probs_) {
      q.emplace(Row(draft_probs_, b, j));
    } else if (draft >= 0) {
      const Profile drafted(Row(draft_logits_, p, j));
      if (drafted.status() == kOk) q.emplace(drafted, Scale(drafted.top, temperature_(p)));
    }
    return rejection_sample(target, scale, q, draft, noise);
  }

  Floats temperature_, draft_probs_, draft_logits_;
  Ints seeds_, num_acceptable_;
  bool scaled_logits_;
};
