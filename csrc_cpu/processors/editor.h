// The step's logits processors, in their order, applied to each block as it is read.
#pragma once

#include "allowed_tokens.h"
#include "bad_words.h"
#include "filtering.h"
#include "grammar_bitmask.h"
#include "logit_bias.h"
#include "min_tokens.h"
#include "penalties.h"
#include "thinking_budget.h"

SPECOPS_BEGIN_SIMD
// All of them, with their values checked.
struct LogitsProcessors {
  LogitsProcessors(const Args& args, const Requests& requests, const Context& context, int64_t vocab)
      : biases(args.ints("bias_ids"), args.floats("bias"), args.ints("num_bias_ids"), requests, vocab),
        penalties(args),
        bad_words(args, requests, context,
                  args.ints("word_starts") ? args.ints("word_starts") : context.prompt_lengths),
        allowed(args.ints("allowed_ids"), args.ints("num_allowed_ids"), requests),
        grammar(args, requests),
        thinking(args, requests, context, vocab),
        min_tokens(args, requests),
        filtering(args, requests) {
    requests.for_each([&](int64_t, int64_t p) { penalties.check(p); });
  }

  Biases biases;
  Penalties::Tables penalties;
  BadWords bad_words;
  AllowedTokens allowed;
  Grammar grammar;
  Thinking::Tables thinking;
  MinTokens min_tokens;
  Filtering filtering;
};

// Shows one request's rows as the separate ops would leave them in fp32. A block is edited in a copy on each read.
class RequestEditor final : public Editor {
 public:
  RequestEditor(const LogitsProcessors& processors, const Context& context, int64_t b, int64_t p, const Tree& tree,
                int64_t vocab)
      : processors_(processors),
        tree_(tree),
        b_(b),
        p_(p),
        vocab_(vocab),
        slot_(context.slot(b)),
        generated_(context.lengths(slot_) - context.prompt_lengths(slot_)),
        penalties_(processors.penalties, p, context, slot_, tree, vocab),
        thinking_(processors.thinking, slot_, p, tree),
        allowed_(processors.allowed.mask(p, vocab)),
        changes_(blocks_in(vocab)) {
    processors.biases.for_each(p, [&](int64_t token, float bias) { biases_.push_back({token, bias}); });
    std::sort(biases_.begin(), biases_.end());
    for (const auto& [token, bias] : biases_) changes_[token / kBlock] = kBiased;
    for (int64_t block = 0; penalties_.are_on() && block < blocks_in(vocab); ++block) {
      changes_[block] |= penalties_.touch(block) ? kPenalised : 0;
    }
    rewrites_ = penalties_.are_on() || !biases_.empty();
  }

  // From now on, show sampling row j after the processors that come before min_tokens.
  void move_to(int64_t j) {
    lowest_ = -kInf;
    forced_ = thinking_.forced(j);
    if (forced_ >= 0) return;
    penalties_.move_to(j);
    mask(j);
    processors_.bad_words.for_each_ban(slot_, p_, tree_, {j, 1}, vocab_, [&](int64_t, int64_t token) { ban(token); });
  }

  // Sampling row j after every processor but filtering. The row before it is no longer valid.
  BlockStats edited(const Row& raw, int64_t j, const std::optional<BlockStats>& of_raw) {
    move_to(j);
    if (forced_ >= 0) return BlockStats(raw.through(this));
    const auto ban_stop_id = [&](int64_t token) { ban(token); };
    processors_.min_tokens.for_each_ban(raw.through(this), p_, generated_, tree_[j].depth, ban_stop_id);
    return rewrites_ || !kept_.empty() ? edited_stats(raw) : of_raw ? *of_raw : BlockStats(raw);
  }

  // The same row after filtering too.
  BlockStats filtered(const BlockStats& stats, const Row& raw, float lowest) {
    lowest_ = lowest;
    return lowest > -kInf ? BlockStats(stats, raw.through(this), lowest) : stats;
  }

  bool bans_all(int64_t block) const override {
    return forced_ >= 0 ? block != forced_ / kBlock : changes_[block] & kAllBanned;
  }

  Shown edit(Shown raw, int64_t block, Block& spare) const override {
    const uint8_t changes = changes_[block];
    if (!changes && lowest_ == -kInf && forced_ < 0) return raw;
    Row copy(spare, raw.dtype);
    if (forced_ >= 0) {
      ban_all(copy);
      if (!bans_all(block)) copy.set(forced_ % kBlock, 0.f);
      return copy.shown(0, spare);
    }
    // Masking may come first, since no bias or penalty lifts a ban.
    const uint32_t* words = changes & kMasked ? &kept_[block * kBlockWords] : nullptr;
    if (changes & (kBiased | kPenalised)) {
      copy = Row(spare, DType::f32);
      widen(raw, copy.contiguous(1));
      if (words) keep_in_block(copy, 0, words);
    } else {
      keep_in_copy(raw.logits, copy, words);
    }
    if (changes & kBiased) {
      auto next = std::lower_bound(biases_.begin(), biases_.end(), Bias{block * kBlock, 0});
      for (; next != biases_.end() && next->token / kBlock == block; ++next)
        Biases::add(copy, next->token % kBlock, next->value);
    }
    if (changes & kPenalised) penalties_.apply(copy, block, block + 1);
    if (lowest_ > -kInf) ban_below(copy, 0, lowest_);
    return copy.shown(0, spare);
  }

 private:
  struct Bias {
    int64_t token;
    float value;
    bool operator<(const Bias& other) const { return token < other.token; }
  };
  enum Change : uint8_t { kBiased = 1, kPenalised = 2, kMasked = 4, kAllBanned = 8 };

  // Copies next to nothing: the scan passes over the tokens that change, and those are added while they are cached.
  BlockStats edited_stats(const Row& raw) {
    same_ = kept_;
    same_.resize(raw.blocks() * kBlockWords, ~0u);
    if (const auto* penalised = static_cast<const char*>(penalties_.tokens_mask())) {
      uint32_t* same = same_.data();
      for (size_t w = 0, end = same_.size(); w < end; ++w) same[w] &= ~read<uint32_t>(penalised + 4 * w);
    }
    for (const auto& [token, bias] : biases_) std::fill_n(&same_[token / kBlock * kBlockWords], kBlockWords, 0);
    BlockStats stats(raw.through(this), raw, same_.data());

    const auto include = [&](const int32_t* tokens, int64_t count, const float* logits) {
      for (int64_t i = 0; i < count; ++i) {
        const uint32_t token = tokens[i];
        if (logits[i] <= stats.block_max[token / kBlock]) continue;
        if (kept_.empty() || kept_[token / 32] >> token % 32 & 1) stats.include(token, logits[i]);
      }
    };
    for (int64_t first = 0, end = 0; rewrites_ && first < raw.blocks(); first = ++end) {
      while (end < raw.blocks() && !(changes_[end] & (kBiased | kAllBanned))) ++end;
      if (penalties_.are_on()) penalties_.for_each_run(raw, 0, first, end, include);
      if (end < raw.blocks() && !(changes_[end] & kAllBanned)) stats.include_block(end);
    }
    return stats;
  }

  void ban(int64_t token) {
    if (kept_.empty()) kept_.assign(blocks_in(vocab_) * kBlockWords, ~0u);
    kept_[token / 32] &= ~(1u << token % 32);
    changes_[token / kBlock] |= kMasked;
  }

  // The allowed tokens and the grammar, as one mask.
  void mask(int64_t j) {
    const int64_t blocks = blocks_in(vocab_);
    for (uint8_t& change : changes_) change &= kBiased | kPenalised;
    kept_ = allowed_;
    if (processors_.grammar.applies_to(b_, j)) {
      kept_.resize(blocks * kBlockWords, ~0u);
      processors_.grammar.for_each_run(b_, j, blocks, [&](int64_t first, int64_t count, const uint32_t* words) {
        uint32_t* own = &kept_[first * kBlockWords];
        for (int64_t w = 0; w < count * kBlockWords; ++w) own[w] &= words[w];
      });
    }
    for (size_t block = 0; block < kept_.size() / kBlockWords; ++block) {
      uint64_t all = ~uint64_t{0}, any = 0;
      for (int w = 0; w < kBlockWords; w += 2) {
        const auto pair = read<uint64_t>(&kept_[block * kBlockWords + w]);
        all &= pair, any |= pair;
      }
      changes_[block] |= (~all ? kMasked : 0) | (any ? 0 : kAllBanned);
    }
  }

  const LogitsProcessors& processors_;
  const Tree& tree_;
  const int64_t b_, p_, vocab_, slot_, generated_;
  Penalties penalties_;
  const Thinking thinking_;
  const std::vector<uint32_t> allowed_;
  std::vector<Bias> biases_;      // In order of token.
  std::vector<uint8_t> changes_;  // For each block.
  std::vector<uint32_t> kept_;    // The row's mask; empty if it bans nothing.
  std::vector<uint32_t> same_;    // The tokens that nothing changes.
  bool rewrites_;
  float lowest_ = -kInf;
  int64_t forced_ = -1;  // The only token that the row allows, if it has one.
};
SPECOPS_END_SIMD
