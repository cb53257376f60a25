#include "core/dispatch.h"
#include "simd/logprobs.h"
#include "simd/noise.h"

SPECOPS_BEGIN_SIMD
// The first is the token that `draw` gives. Only the blocks that can hold one of them are scored inside.
inline std::vector<Likely> best_draws(const BlockStats& stats, const Scale scale, const Noise& noise, uint32_t stream,
                                      int64_t count) {
  Leaders<Likely> leaders(count);
  score_blocks(stats, scale, noise, stream, 0, -kInf, [&](int64_t block, float score) {
    if (score <= leaders.bar()) return leaders.bar();
    Block own;
    const int64_t winner = score_tokens(stats.row, block, scale, noise, stream, own);
    leaders.offer({score, static_cast<int32_t>(block * kBlock + winner)});
    for (int64_t i = 0; i < kBlock && score > leaders.bar(); ++i) {
      const float behind = own.values[winner] - own.values[i];
      if (i != winner) leaders.offer({score - behind, static_cast<int32_t>(block * kBlock + i)});
    }
    return leaders.bar();
  });
  return std::move(leaders.entries);
}

// The noise goes by the target's blocks, so a compact row is spread over them, in a buffer that stays in the cache.
inline std::vector<Likely> best_spread_draws(const Row& row, const std::vector<int32_t>& ids, const Scale scale,
                                             const Noise& noise, uint32_t stream, int64_t count) {
  std::vector<float> spread(ids.back() + 1, -kInf);
  for (int64_t block = 0; block < row.blocks(); ++block) {
    Block own;
    row.for_each_vector(block, [&](int i, F32 logits) { store(own.values + i, logits); });
    const int64_t first = block * kBlock, size = std::min<int64_t>(kBlock, row.size - first);
    for (int64_t i = 0; i < size; ++i) spread[ids[first + i]] = own.values[i];
  }
  const Tensor matrix{reinterpret_cast<char*>(spread.data()), DType::f32, 4, {1, ids.back() + 1}, {0, 1}};
  return best_draws(BlockStats(Row(View("logits", &matrix), 0)), scale, noise, stream, count);
}

inline std::vector<int32_t> checked_vocab_ids(const Args& args) {
  const Ints given = args.ints("vocab_ids");
  const int64_t last = given ? args.integer("target_vocab") - 1 : 0;
  std::vector<int32_t> ids(given.shape[0]);
  for (size_t i = 0; i < ids.size(); ++i) {
    ids[i] = static_cast<int32_t>(given.count(i, last));
    if (i > 0 && ids[i] <= ids[i - 1]) refuse("vocab_ids must increase, but entry ", i, " is only ", ids[i]);
  }
  return ids;
}

SPECOPS_KERNEL(sample_drafts) {
  constexpr int64_t kDeepest = 1024;
  const Floats logits = args.floats("logits"), temperature = args.floats("temperature");
  const Ints depths = args.ints("depths"), seeds = args.ints("seeds"), seq_lens = args.ints("seq_lens");
  const Requests requests(args, logits, seeds);
  requests.for_each([&](int64_t b, int64_t p) {
    check_temperature(temperature, p);
    seq_lens.count(b, INT32_MAX);
    const Span rows = requests.sampling(b);
    for (int64_t r = rows.first; r < rows.first + rows.count; ++r) {
      if (depths(r) >= 0) depths.count(r, kDeepest);
    }
  });
  const std::vector<int32_t> ids = checked_vocab_ids(args);
  if (args.check_only) return;

  int32_t* children = args.filled("children", -1);
  float* logprobs = args.filled("child_logprobs", -kInf);
  const int64_t count = args.integer("num_children");
  const bool own_noise = args.flag("with_distribution");
  const double* logit_error = args.find<double>("logit_error");
  for_each_sampling_row(requests, logits, args.threads, [&](int64_t b, int64_t j, const Row& row) {
    const int64_t r = requests.sampling(b).first + j, p = requests.param_slot(b), depth = depths(r);
    if (depth < 0) return;
    const bool greedy = temperature(p) < kGreedyBelow;
    const float softness = for_softmax(temperature(p));
    const BlockStats stats = logit_error ? BlockStats(row) : BlockStats::weighed(row, softness);
    if (stats.status() != kOk) return;
    const Scale scale(stats.top, softness);
    const Noise noise(own_noise ? seeds(p) ^ depth << 32 : seeds(p), seq_lens(b) + depth);
    const uint32_t stream = own_noise ? kDrafterDraw : kPlainDraw;
    const int64_t wanted = count + (logit_error != nullptr);
    std::vector<Likely> best = greedy        ? likeliest(stats, wanted)
                               : ids.empty() ? best_draws(stats, scale, noise, stream, wanted)
                                             : best_spread_draws(row, ids, scale, noise, stream, wanted);
    if (greedy && !ids.empty()) {
      for (Likely& each : best) each.token = ids[each.token];
    }
    const auto log_weight = [&](const Likely& each) -> double {
      if (logit_error) return (double{each.score} - best[0].score) * softness / *logit_error;
      const int64_t column = std::lower_bound(ids.begin(), ids.end(), each.token) - ids.begin();
      return scale(row.get(ids.empty() ? each.token : column));
    };
    const int64_t found = best.size();
    double mass = logit_error ? 0 : stats.mass(scale);
    for (int64_t i = 0; logit_error && i < found; ++i) mass += std::exp(log_weight(best[i])) * (i < count ? 1 : wanted);
    for (int64_t i = 0; i < std::min(found, count); ++i) {
      children[r * count + i] = best[i].token;
      logprobs[r * count + i] = static_cast<float>(log_weight(best[i]) - std::log(mass));
    }
  });
}

SPECOPS_END_SIMD
