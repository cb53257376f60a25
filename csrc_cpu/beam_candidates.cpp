#include "core/dispatch.h"
#include "core/leaders.h"
#include "core/stop_rules.h"
#include "simd/block_stats.h"

SPECOPS_BEGIN_SIMD
struct BeamCandidate {
  float score = -kInf;
  int32_t parent = -1, token = -1;
  Stop stop;
};

// One request's best candidates overall, and the best of those that go on.
class BeamRanking {
 public:
  explicit BeamRanking(size_t width) : overall_(width), live_(width) {}

  Status enter(const BlockStats& stats, int32_t beam, float beam_score, StopWalk& walk) {
    if (stats.status() == kNotFinite || beam_score + stats.top == kInf) return kNotFinite;
    // At the length limit nothing goes on, so only the best overall matter.
    const Leaders<BeamCandidate>& wanted = walk.room() == 1 ? overall_ : live_;
    for (int64_t block = 0; block < stats.row.blocks(); ++block) {
      const float bar = wanted.bar();
      if (beam_score + stats.block_max[block] <= bar) continue;
      const auto offer = [&](int64_t token, float logprob) {
        if (beam_score + logprob <= wanted.bar()) return;
        const BeamCandidate candidate{beam_score + logprob, beam, static_cast<int32_t>(token), walk.peek(token)};
        overall_.offer(candidate);
        if (candidate.stop.reason == kGoesOn) live_.offer(candidate);
      };
      stats.row.for_each_selected(block, [=](F32 logprobs) { return beam_score + logprobs > bar; }, offer);
    }
    return kOk;
  }

  // Fills the first half of `columns` with those that go on and the second with those that end.
  Status finish(std::vector<BeamCandidate>& columns) const {
    std::copy(live_.entries.begin(), live_.entries.end(), columns.begin());
    size_t column = columns.size() / 2;
    for (const BeamCandidate& candidate : overall_.entries) {
      if (candidate.stop.reason != kGoesOn) columns[column++] = candidate;
    }
    return overall_.entries.empty() ? kAllBanned : kOk;
  }

 private:
  Leaders<BeamCandidate> overall_, live_;
};

SPECOPS_KERNEL(beam_candidates) {
  const Floats logprobs = args.floats("logprobs"), beam_scores = args.floats("beam_scores");
  const StopTables tables(args);
  const int64_t batch = beam_scores.shape[0], width = beam_scores.shape[1];
  float* scores = args.output<float>("scores");
  int32_t *parents = args.output("parents"), *token_ids = args.output("token_ids"), *reason = args.output("reason");
  int32_t *stop_index = args.output("stop_index"), *overshoot = args.output("overshoot");
  int32_t* status = args.output("status");

  parallel_for(batch, bytes_in_rows(logprobs, batch * width), args.threads, [&](int64_t b) {
    BeamRanking ranking(width);
    bool entered = false;
    status[b] = kOk;
    for (int32_t beam = 0; beam < width; ++beam) {
      if (!std::isfinite(beam_scores(b, beam))) continue;
      StopWalk walk(tables, b * width + beam, b);
      if (args.check_only || walk.room() == 0 || status[b] != kOk) continue;
      entered = true;
      status[b] = ranking.enter(BlockStats(Row(logprobs, b * width + beam)), beam, beam_scores(b, beam), walk);
    }
    std::vector<BeamCandidate> columns(2 * width);
    if (entered && status[b] == kOk) status[b] = ranking.finish(columns);
    int64_t at = b * 2 * width;
    for (const BeamCandidate& candidate : columns) {
      scores[at] = candidate.score;
      parents[at] = candidate.parent;
      token_ids[at] = candidate.token;
      reason[at] = candidate.stop.reason;
      stop_index[at] = candidate.stop.index;
      overshoot[at++] = candidate.stop.overshoot;
    }
  });
}

SPECOPS_END_SIMD
