// The smallest finite logit whose weight, relative to the largest logit's, is at least `weight`.
inline float logit_of_weight(double weight, float top, float temperature) {
  const double exact = std::max<double>(top + temperature * std::log(weight), -FLT_MAX);
  const float rounded = static_cast<float>(exact);
  return rounded < exact ? std::nextafter(rounded, kInf) : rounded;
}

inline float lowest_kept(const Profile& profile, float temperature, int64_t top_k, float top_p, float min_p,
                         const Row& next) {
  const bool by_rank = top_k > 0 && top_k < profile.row.size;
  float floor = logit_of_weight(min_p, profile.top, temperature);
  if (by_rank) floor = find_cut(profile, floor, static_cast<double>(top_k), [=](F32) { return splat(1.f); });
  if (top_p == 1) return floor;
  if (top_p == 0) return profile.top;
  const Scale scale(profile.top, temperature);
  const double mass = profile.mass(scale, by_rank || min_p > 0 ? floor : -kInf, &next);
  // The logit of which `count` tokens would make up the mass that is cut.
  const auto spread_over = [&](double count) {
    return logit_of_weight((1.0 - top_p) * mass / count, profile.top, temperature);
  };
  // That mass lies in no more tokens than there are, and in a language model's row, in about a thousand.
  return find_cut(
      profile, std::max(floor, spread_over(1.01 * profile.row.size)), top_p * mass,
      [=](F32 logits) { return scale.weight(logits); }, spread_over(1024));
}

inline void ban_below(const Profile& profile, const float lowest) {
  const Row row = profile.row;
  for (int64_t block = 0; block < row.blocks(); ++block) {
    if (profile.block_max[block] == -kInf) continue;
    uint32_t words[kBlockWords] = {};
    if (profile.block_max[block] >= lowest) {
      row.for_each_vector(block, [&](int i, F32 logits) { words[i / 32] |= lane_bits(logits >= lowest) << i % 32; });
    }
    keep_in_block(row, block, words);
  }
}

void apply_top_k_top_p_(const Args& args) {
  const Floats logits = args.floats("logits"), temperature = args.floats("temperature");
  const Floats top_p = args.floats("top_p"), min_p = args.floats("min_p");
  const Ints top_k = args.ints("top_k");
  const Requests requests(args, logits, temperature);
  requests.for_each([&](int64_t, int64_t p) {
    check_temperature(temperature, p);
    for (const Floats* fraction : {&top_p, &min_p}) {
      const float value = fraction->value_or(p, 0);
      if (!(value >= 0 && value <= 1)) refuse(fraction->name, "[", p, "] is ", value, " but must be between 0 and 1");
    }
  });
  if (args.check_only) return;

  for_each_sampling_row(requests, logits, args.threads, [&](int64_t b, int64_t j, const Row row) {
    const int64_t p = requests.param_slot(b);
    if (p < 0 || temperature(p) < kGreedyBelow) return;
    const int64_t k = top_k.value_or(p, 0);
    const float mass = top_p.value_or(p, 1), fraction = min_p.value_or(p, 0);
    if ((k <= 0 || k >= row.size) && mass == 1 && fraction == 0) return;
    const Profile profile(row);
    if (profile.status != kOk) return;
    const Row next(logits, std::min(requests.sampling(b).first + j + 1, requests.used() - 1));
    ban_below(profile, lowest_kept(profile, temperature(p), k, mass, fraction, next));
  });
}
