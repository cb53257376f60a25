// Repetition, frequency and presence penalties.
#pragma once

#include "../core/tree.h"
#include "../simd/row.h"

SPECOPS_BEGIN_SIMD
// One request's penalties, over the distinct tokens of its history and its drafts, in order of id.
class Penalties {
 public:
  class Tables {
   public:
    Tables(const Args& args)
        : repetition(args.floats("repetition")),
          frequency(args.floats("frequency")),
          presence(args.floats("presence")) {}
    void check(int64_t p) const {
      for (const Floats* penalty : {&repetition, &frequency, &presence}) {
        if (!std::isfinite(penalty->value_or(p, 0))) refuse(penalty->name, "[", p, "] must be finite");
      }
      if (repetition.value_or(p, 1) <= 0) refuse("repetition[", p, "] is ", repetition(p), " but must be positive");
    }

    Floats repetition, frequency, presence;
  };

  Penalties(const Tables& tables, int64_t p, const Context& context, int64_t slot, const Tree& tree, int64_t vocab)
      : repetition_(tables.repetition.value_or(p, 1)),
        frequency_(tables.frequency.value_or(p, 0)),
        presence_(tables.presence.value_or(p, 0)),
        tree_(tree),
        vocab_(vocab) {
    if (repetition_ == 1 && frequency_ == 0 && presence_ == 0) return;
    const int64_t length = context.lengths(slot), prompt = context.prompt_lengths(slot),
                  first = repetition_ == 1 ? prompt : 0;
    const auto for_each_known = [&](int64_t begin, int64_t end, auto visit) {
      context.tokens.for_each_in_row(slot, begin, end, [&](int64_t token) {
        if (known(token)) visit(token);
      });
    };
    present_.resize((vocab + kBlock - 1) / kBlock * kWordsInBlock + 1);
    const auto mark = [bits = present_.data()](int64_t token) { bits[token >> 6] |= uint64_t{1} << (token & 63); };
    for_each_known(first, length, mark);
    // A token of the prompt is seen by every row, so only those that first come as drafts need to be told apart.
    std::vector<int64_t> only_drafted;
    for (const Node& node : tree) {
      if (!known(node.token) || present_[node.token >> 6] >> (node.token & 63) & 1) continue;
      only_drafted.push_back(node.token);
      mark(node.token);
    }
    list_present();
    for (const int64_t token : only_drafted) counts_[entry_of(token)] = 0;
    for_each_known(prompt, length, [&](int64_t token) { counts_[entry_of(token)] += kUse; });
  }

  bool are_on() const { return !present_.empty(); }
  bool touch(int64_t block) const { return are_on() && first_entry(block + 1) > first_entry(block); }

  // From now on, count the drafts that lead to sampling row j.
  void move_to(int64_t j) {
    if (!are_on()) return;
    const auto count = [&](int32_t change) {
      return [this, change](int64_t node) {
        if (known(tree_[node].token)) counts_[entry_of(tree_[node].token)] += change;
      };
    };
    if (j > 0 && tree_[j].parent == node_) {
      count(kUse)(j);
    } else {
      tree_.for_each_on_path(node_, count(-kUse));
      tree_.for_each_on_path(j, count(kUse));
    }
    node_ = j;
  }

  // One bit for each token that may be penalised, or nothing.
  const void* tokens_mask() const { return are_on() ? present_.data() : nullptr; }

  // Calls take(tokens, count, their penalised logits) for the tokens of these blocks. `row` begins at token `origin`.
  template <class Take>
  void for_each_run(const Row& row, int64_t origin, int64_t first_block, int64_t end_block, Take take) const {
    for (int64_t first = first_entry(first_block), end = first_entry(end_block); first < end; first += kBlock) {
      const int64_t count = std::min<int64_t>(kBlock, end - first);
      // Reading first keeps many cache misses in flight, and whole vectors need no branch on a logit's sign.
      alignas(64) float values[kBlock + kLanes];
      store(values + count / kLanes * kLanes, F32{});
      row.gather(&tokens_[first], count, origin, values);
      for (int64_t i = 0; i < count; i += kLanes) {
        store(values + i, penalised(load<F32>(values + i), load<U32>(&counts_[first + i])));
      }
      take(&tokens_[first], count, values);
    }
  }

  // Penalises the tokens of these blocks. `row` begins with the first of them.
  void apply(const Row& row, int64_t first_block, int64_t end_block) const {
    const int64_t origin = first_block * kBlock;
    for_each_run(row, origin, first_block, end_block, [&](const int32_t* tokens, int64_t count, const float* values) {
      row.scatter(tokens, count, origin, values);
    });
  }

 private:
  static constexpr int kWordsInBlock = kBlock / 64;
  // A count is 1 for a token of the history, plus kUse for each time that it is in the output.
  static constexpr int32_t kUse = 2;

  F32 penalised(F32 logits, U32 counts) const {
    const F32 uses = __builtin_convertvector((I32)(counts / kUse), F32);
    const F32 scaled = counts == 0 ? logits : logits > 0 ? logits / repetition_ : logits * repetition_;
    return scaled - (uses > 0 ? frequency_ * uses : F32{}) - (uses > 0 ? splat(presence_) : F32{});
  }

  void list_present() {
    entries_before_.resize(present_.size());
    int32_t count = 0;
    for (size_t word = 0; word < present_.size(); ++word) {
      entries_before_[word] = count;
      count += __builtin_popcountll(present_[word]);
    }
    counts_.assign(count + kLanes, 1);
    tokens_.resize(count);
    int32_t* listed = tokens_.data();
    for (size_t word = 0; word < present_.size(); ++word) {
      for (uint64_t bits = present_[word]; bits; bits &= bits - 1)
        *listed++ = int32_t(64 * word) + __builtin_ctzll(bits);
    }
  }
  bool known(int64_t token) const { return static_cast<uint64_t>(token) < static_cast<uint64_t>(vocab_); }
  int64_t first_entry(int64_t block) const { return entries_before_[block * kWordsInBlock]; }
  int64_t entry_of(int64_t token) const {
    return entries_before_[token >> 6] +
           __builtin_popcountll(present_[token >> 6] & ((uint64_t{1} << (token & 63)) - 1));
  }

  float repetition_, frequency_, presence_;
  const Tree& tree_;
  int64_t vocab_, node_ = 0;
  std::vector<uint64_t> present_;  // A bit for each token of the vocabulary.
  std::vector<int32_t> entries_before_, tokens_;
  std::vector<uint32_t> counts_;
};
SPECOPS_END_SIMD
