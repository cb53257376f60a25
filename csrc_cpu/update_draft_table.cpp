#include "core/dispatch.h"
#include "core/tree.h"
#include "simd/draft_table.h"

SPECOPS_BEGIN_SIMD
// One row's likeliest tokens, each once, and where they go.
struct Prediction {
  Entry tokens = {}, weights = {};
  int count = 0;
  DraftTable::Place places[kContexts];

  void add(int64_t token, float logprob) {
    static const struct Steps {
      int32_t weights[128];
      Steps() {
        for (int step = 0; step < 128; ++step) weights[step] = std::lround(kCertain * std::exp(step / -16.0));
      }
    } kSteps;
    if (token < 0 || token > kTokenMask || !(logprob > -8)) return;
    const int at = std::find(tokens.words, tokens.words + count, token) - tokens.words;
    count += at == count;
    tokens.words[at] = static_cast<int32_t>(token);
    weights.words[at] += kSteps.weights[static_cast<int>(-16 * std::min(logprob, 0.f))];
  }
};

inline void average_into(const DraftTable& table, DraftTable::Place place, const Prediction& row) {
  constexpr int kVectors = kEntryWords / kLanes;
  Entry old;
  const int halving = table.fetch(place, old);
  const auto packed = [=](I32 weights, I32 tokens) {
    weights = smaller(weights >> halving, splat(kCertain));
    return weights > 0 ? weights << kTokenBits | tokens : I32{};
  };
  // The entry's words, and then those of the row's tokens that it lacks.
  alignas(64) int32_t words[2 * kEntryWords], columns[2 * kEntryWords];
  I32 tokens[kVectors], weights[kVectors];
  for (int v = 0; v < kVectors; ++v) {
    const I32 held = load<I32>(old.words + v * kLanes);
    tokens[v] = held > 0 ? held & kTokenMask : splat(-1);
    weights[v] = held >> kTokenBits;
  }
  uint32_t shared = 0;
  for (int j = 0; halving && j < row.count; ++j) {
    for (int v = 0; v < kVectors; ++v) {
      const I32 same = tokens[v] == row.tokens.words[j];
      weights[v] += same & row.weights.words[j];
      shared |= uint32_t{lane_bits(same) != 0} << j;
    }
  }
  I32 all[2 * kVectors], larger_ones[2 * kVectors] = {};
  for (int v = 0, i = 0; v < kVectors; ++v, i += kLanes) {
    const I32 fresh = kept_lanes(load<I32>(row.weights.words + i), ~shared >> i, 0);
    store(words + i, all[v] = packed(weights[v], tokens[v]));
    store(words + kEntryWords + i, all[kVectors + v] = packed(fresh, load<I32>(row.tokens.words + i)));
  }
  // Words differ unless they are 0, so counting the larger ones sorts them without a branch.
  const int begin = halving ? 1 : kEntryWords, end = kEntryWords + row.count;
  for (int j = begin; j < end; ++j) {
    for (int v = 0; v < 2 * kVectors; ++v) larger_ones[v] = all[v] < words[j] ? larger_ones[v] + 1 : larger_ones[v];
  }
  for (int v = 0; v < 2 * kVectors; ++v) {
    store(columns + v * kLanes, larger_ones[v] < kEntryWords - 1 ? larger_ones[v] + 1 : I32{});
  }
  table.put(place, words + begin, columns + begin, end - begin);
}

SPECOPS_KERNEL(update_draft_table_) {
  const DraftTable table(args);
  const History history(args);
  const Drafts drafts(args);
  const Ints top_ids = args.ints("top_ids"), salts = args.ints("salts");
  const Slots param_slot(args.ints("param_slots"), salts);
  const Floats top_logprobs = args.floats("top_logprobs");
  const int64_t batch = top_ids.shape[0], rows = top_ids.shape[1];

  std::vector<Tree> trees(batch);
  for (int64_t b = 0; b < batch; ++b) {
    if (history.slot(b) < 0 || param_slot(b) < 0) continue;
    history.length(history.slot(b));
    trees[b] = drafts.tree(b, {0, rows});
  }
  if (args.check_only) return;

  // A row's entries are asked for as it is read, and written this many rows later, when they have arrived.
  constexpr int kDelay = 4;
  Prediction waiting[kDelay];
  int64_t turn = 0;
  const auto oldest_written = [&]() -> Prediction& {
    Prediction& row = waiting[turn++ % kDelay];
    for (int kind = 0; row.count && kind < kContexts; ++kind) average_into(table, row.places[kind], row);
    return row = {};
  };
  for (int64_t b = 0; b < batch; ++b) {
    const Tree& tree = trees[b];
    for (int64_t j = 0; j < tree.rows(); ++j) {
      if (tree[j].depth < 0) continue;
      Prediction& row = oldest_written();
      const int64_t slot = history.slot(b), length = history.lengths(slot);
      const auto back = [&](int64_t i) -> int64_t {
        if (i >= tree[j].depth) return (i -= tree[j].depth) < length ? history.tokens(slot, length - 1 - i) : -1;
        int64_t node = j;
        while (i-- > 0) node = tree[node].parent;
        return std::clamp<int64_t>(tree[node].token, -INT32_MAX, INT32_MAX);
      };
      table.find(back, salts.value_or(param_slot(b), 0), row.places);
      for (const DraftTable::Place place : row.places) __builtin_prefetch(place.address, 1);
      for (int64_t i = 0; i < top_ids.shape[2]; ++i) {
        const char* id = top_ids.address(b, j, i);
        row.add(top_ids.dtype == DType::i32 ? read<int32_t>(id) : read<int64_t>(id),
                read<float>(top_logprobs.address(b, j, i)));
      }
    }
  }
  for (int i = 0; i < kDelay; ++i) oldest_written();
}

SPECOPS_END_SIMD
