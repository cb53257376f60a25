// Samples and verifies one row alone: the token that it emits, and whether the walk may go on from it.
#pragma once

#include <cfloat>

#include "../core/tree.h"
#include "noise.h"

SPECOPS_BEGIN_SIMD
constexpr float kMostProbability = 1.f + 0x1p-10f, kMassSlack = 0.1f;

// A row read as probabilities: as it stands, or through a softmax.
class Distribution {
 public:
  explicit Distribution(const Row& row) : row_(row) {}
  Distribution(const BlockStats& stats, const Scale scale)
      : row_(stats.row), scale_(scale), normaliser_(static_cast<float>(1 / stats.mass(scale))) {}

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

  // Whether the whole row is a distribution. An entry that is no probability counts as more than all the mass.
  bool is_sound() const {
    if (scale_) return true;
    const auto mass_of = [](auto given) { return (given >= 0) & (given <= kMostProbability) ? given : 2.f; };
    double total = 0;
    for (int64_t block = 0; block < row_.size / kBlock; ++block) {
      row_.prefetch(block + 8);
      F32 part{};
      row_.for_each_group<2>(block, [&](int, F32(&pair)[2]) { part += mass_of(pair[0]) + mass_of(pair[1]); });
      total += sum(part);
    }
    for (int64_t token = row_.size / kBlock * kBlock; token < row_.size; ++token) total += mass_of(row_.get(token));
    return std::abs(total - 1) <= kMassSlack;
  }

 private:
  Row row_;
  std::optional<Scale> scale_;
  float normaliser_ = 1;
};

struct Residual {
  int64_t token;  // -1 if no mass is left.
  double mass;
};

// Draws from max(weight * p - q, 0).
inline Residual draw_residual(const BlockStats& target, const Distribution& p, const float weight,
                              const Distribution& q, const Noise& noise) {
  Block left;
  const auto subtract = [&](int64_t block) {
    F32 total{};
    p.for_each_vector(block, [&](int i, F32 mass) { store(left.values + i, mass * weight); });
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
  double total = 0;
  for (int64_t block = 0; block < blocks; ++block) {
    if (target.block_max[block] > -kInf) total += masses[block] = subtract(block);
  }
  if (total == 0) return {-1, 0};
  take_logs(masses.data(), blocks);
  const int64_t winner = noise.gumbel_max(kRecoveryDraw, 0, masses.data(), blocks);
  subtract(winner);
  take_logs(left.values, kBlock);
  return {winner * kBlock + noise.gumbel_max(kRecoveryDraw + 1, winner * kBlock, left.values, kBlock), total};
}

constexpr RowResult kUnsoundDraft{-1, false, kNotProbabilities};

// In block verification, the drafts that lead to a row. The longest prefix that stands is accepted.
struct Prefix {
  double weight = 0, uniform = 0;
  bool stands = uniform < weight;  // A row that tests a draft may yet take this back.
};

// What row j gives if its draft is not accepted, after `prefixes[j]`. Also weighs `prefixes[j + 1]`.
inline RowResult verify_in_block(const BlockStats& target, const Distribution& p, const Distribution& q, int64_t draft,
                                 const Noise& noise, int64_t j, Prefix* prefixes) {
  Prefix& own = prefixes[j];
  const double weight = target.row.has(draft) ? std::min(own.weight * p(draft) / q(draft), 1.0) : 0;
  prefixes[j + 1] = {weight, noise.uniform(kAcceptance, j)[0]};
  if (!own.stands || weight == 1) return {draft, false};
  if (!q.is_sound()) return kUnsoundDraft;
  const auto [token, left] = draw_residual(target, p, static_cast<float>(own.weight), q, noise);
  own.stands = own.uniform * (1 - own.weight) <= left * (1 - own.uniform);
  return {token, false};
}

// Rejection sampling, or with `prefixes` block verification.
inline RowResult test_draft(const BlockStats& target, const Scale scale, const std::optional<Distribution>& q,
                            int64_t draft, const Noise& noise, int64_t j, Prefix* prefixes) {
  const bool known = target.row.has(draft);
  const double drafted = !q ? 0 : known ? (*q)(draft) : 1;
  if (!(drafted >= 0 && drafted <= kMostProbability)) return kUnsoundDraft;
  if (drafted == 0) return {draw(target, scale, noise, kPlainDraw), false};
  const Distribution p(target, scale);
  if (!prefixes && known && noise.uniform(kAcceptance, 0)[0] * drafted < p(draft)) return {draft, true};
  RowResult result = prefixes        ? verify_in_block(target, p, *q, draft, noise, j, prefixes)
                    : q->is_sound() ? RowResult{draw_residual(target, p, 1, *q, noise).token, false}
                                    : kUnsoundDraft;
  if (result.status == kOk && result.token < 0) result.token = draw(target, scale, noise, kRecoveryDraw);
  return result;
}

class Verifier {
 public:
  Verifier(const Args& args, const Requests& requests)
      : temperature_(args.floats("temperature")),
        draft_probs_(args.floats_if_declared("draft_probs")),
        draft_logits_(args.floats_if_declared("draft_logits")),
        seeds_(args.ints("seeds")),
        num_acceptable_(args.ints("num_acceptable")),
        scaled_logits_(args.declared("scaled_logits") && args.flag("scaled_logits")),
        block_(args.declared("block") && args.flag("block")) {
    requests.for_each([&](int64_t b, int64_t p) {
      check_temperature(temperature_, p);
      if (num_acceptable_) num_acceptable_.count(b);
    });
  }

  // `target` is sampling row j of request b, whose length before the step is `length`.
  RowResult operator()(const BlockStats& target, int64_t b, int64_t p, const Tree& tree, int64_t j, int64_t length,
                       Prefix* prefixes) const {
    if (target.status() != kOk) return {-1, false, target.status()};
    const RowResult result = sample(target, b, p, tree, j, length + tree[j].depth, prefixes);
    return {result.token, result.goes_on && may_accept(b, tree[j]), result.status};
  }

  bool draws_plainly() const { return !draft_probs_ && !draft_logits_; }

  // The same for a plain draw from a row that is not filtered yet, unless it matters which logits below `sure` stay.
  std::optional<RowResult> if_sure(const BlockStats& target, float sure, int64_t b, int64_t p, const Node& node,
                                   int64_t length) const {
    const Scale scale(target.top, temperature_(p));
    const int64_t token = draw_if_sure(target, scale, Noise(seeds_(p), length + node.depth), sure);
    return token < 0 ? std::nullopt : std::optional(RowResult{token, may_accept(b, node)});
  }

  // Block verification must see all rows before the walk: it gives their results, by verify_row(j, prefixes). There
  // are none for a request whose rows can be verified as they are reached.
  template <class VerifyRow>
  std::vector<RowResult> look_ahead(int64_t b, int64_t p, const Tree& tree, VerifyRow verify_row) const {
    if (!block_ || temperature_(p) < kGreedyBelow) return {};
    const int64_t last = std::min(tree.rows() - 1, num_acceptable_.value_or(b, INT32_MAX));
    std::vector<Prefix> prefixes(last + 2);
    std::vector<RowResult> results;
    prefixes[0] = {1, 0};
    for (int64_t j = 0; j <= last && prefixes[j].weight > 0; ++j) results.push_back(verify_row(j, prefixes.data()));
    int64_t accepted = results.size();
    while (accepted > 0 && !prefixes[accepted].stands) --accepted;
    for (int64_t j = 0; j < accepted; ++j) results[j] = {tree[j + 1].token, j < last};
    return results;
  }

 private:
  bool may_accept(int64_t b, const Node& node) const { return node.depth < num_acceptable_.value_or(b, INT32_MAX); }

  RowResult sample(const BlockStats& target, int64_t b, int64_t p, const Tree& tree, int64_t j, int64_t position,
                   Prefix* prefixes) const {
    if (temperature_(p) < kGreedyBelow) return {target.argmax(), true};
    const Scale scale(target.top, scaled_logits_ ? 1 : temperature_(p));
    const Noise noise(seeds_(p), position);
    if (draws_plainly()) return {draw(target, scale, noise, kPlainDraw), true};
    // Only a chain comes with a distribution.
    const int64_t draft = j + 1 < tree.rows() ? tree[j + 1].token : -1;
    std::optional<Distribution> q;
    if (draft >= 0 && draft_probs_) {
      q.emplace(Row(draft_probs_, b, j));
    } else if (draft >= 0) {
      const BlockStats drafted(Row(draft_logits_, p, j));
      if (drafted.status() == kOk) q.emplace(drafted, Scale(drafted.top, temperature_(p)));
    }
    return test_draft(target, scale, q, draft, noise, j, prefixes);
  }

  Floats temperature_, draft_probs_, draft_logits_;
  Ints seeds_, num_acceptable_;
  bool scaled_logits_, block_;
};
SPECOPS_END_SIMD
