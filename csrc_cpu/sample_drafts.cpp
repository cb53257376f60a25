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

void sample_drafts(const Args& args) {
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
  if (args.check_only) return;

  int32_t* children = args.filled("children", -1);
  float* logprobs = args.filled("child_logprobs", -kInf);
  const int64_t count = args.integer("num_children");
  const bool own_noise = args.flag("with_distribution");
  for_each_sampling_row(requests, logits, args.threads, [&](int64_t b, int64_t j, const Row& row) {
    const int64_t r = requests.sampling(b).first + j, p = requests.param_slot(b), depth = depths(r);
    if (depth < 0) return;
    const BlockStats stats(row);
    if (stats.status() != kOk) return;
    const bool greedy = temperature(p) < kGreedyBelow;
    const Scale scale(stats.top, greedy ? 1 : temperature(p));
    const Noise noise(own_noise ? seeds(p) ^ depth << 32 : seeds(p), seq_lens(b) + depth);
    const std::vector<Likely> best =
        greedy ? likeliest(stats, count)
               : best_draws(stats, scale, noise, own_noise ? kDrafterDraw : kPlainDraw, count);
    const Row next(logits, std::min(r + 1, requests.used() - 1));
    const double log_mass = std::log(stats.mass(scale, -kInf, &next));
    for (size_t i = 0; i < best.size(); ++i) {
      children[r * count + i] = best[i].token;
      logprobs[r * count + i] = static_cast<float>(scale(row.get(best[i].token)) - log_mass);
    }
  });
}

SPECOPS_KERNEL(sample_drafts);
SPECOPS_END_SIMD
