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
      : factor_(tables.repetition.value_or(p, 1)),
        each_(tables.frequency.value_or(p, 0)),
        once_(tables.presence.value_or(p, 0)),
        tree_(tree),
        vocab_(vocab) {
    if (factor_ == 1 && each_ == 0 && once_ == 0) return;
    const int64_t length = context.lengths(slot), prompt = context.prompt_lengths(slot),
                  first = factor_ == 1 ? prompt : 0;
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
    for (const int64_t token : only_drafted) marks_[entry_of(token)] = 0;
    for_each_known(prompt, length, [&](int64_t token) { marks_[entry_of(token)] += kUse; });
  }

  bool are_on() const { return !present_.empty(); }
  bool touch(int64_t block) const { return are_on() && first_entry(block + 1) > first_entry(block); }

  // From now on, count the drafts that lead to sampling row j.
  void move_to(int64_t j) {
    if (!are_on()) return;
    const auto count = [&](int32_t change) {
      return [this, change](int64_t node) {
        if (known(tree_[node].token)) marks_[entry_of(tree_[node].token)] += change;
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
        store(values + i, penalised(load<F32>(values + i), load<U32>(&marks_[first + i])));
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
  // A mark is 1 for a token of the history, plus kUse for each time that it is in the output.
  static constexpr int32_t kUse = 2;

  F32 penalised(F32 logits, U32 marks) const {
    const F32 uses = __builtin_convertvector((I32)(marks / kUse), F32);
    const F32 scaled = marks == 0 ? logits : logits > 0 ? logits / factor_ : logits * factor_;
    return scaled - (uses > 0 ? each_ * uses : F32{}) - (uses > 0 ? splat(once_) : F32{});
  }

  void list_present() {
    entries_before_.resize(present_.size());
    int32_t count = 0;
    for (size_t word = 0; word < present_.size(); ++word) {
      entries_before_[word] = count;
      count += __builtin_popcountll(present_[word]);
    }
    marks_.assign(count + kLanes, 1);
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

  float factor_, each_, once_;
  const Tree& tree_;
  int64_t vocab_, node_ = 0;
  std::vector<uint64_t> present_;  // A bit for each token of the vocabulary.
  std::vector<int32_t> entries_before_, tokens_;
  std::vector<uint32_t> marks_;
};

void apply_penalties_(const Args& args) {
  const Floats logits = args.floats("logits");
  const Penalties::Tables tables(args);
  const Requests requests(args, logits,
                          tables.repetition  ? tables.repetition
                          : tables.frequency ? tables.frequency
                                             : tables.presence);
  const Context context(args, requests);
  int64_t bytes = 0;
  requests.for_each([&](int64_t b, int64_t p) {
    tables.check(p);
    bytes += 64 * context.lengths(context.slot(b)) * requests.sampling(b).count;
  });
  if (args.check_only) return;

  requests.for_each_in_parallel(bytes, args.threads, [&](int64_t b, int64_t p, Span rows) {
    const Tree tree = context.drafts.tree(b, rows);
    Penalties penalties(tables, p, context, context.slot(b), tree, logits.shape[1]);
    for (int64_t j = 0; penalties.are_on() && j < rows.count; ++j) {
      if (tree[j].depth < 0) continue;
      const Row row(logits, rows.first + j);
      penalties.move_to(j);
      penalties.apply(row, 0, row.blocks());
    }
  });
}
