#include <memory>

#include "core/automaton.h"
#include "core/dispatch.h"
#include "simd/draft_table.h"
#include "simd/ngram_search.h"

SPECOPS_BEGIN_SIMD
// The index of the first largest of `count` values, a multiple of the vector's width.
inline int first_largest(const float* values, int count) {
  F32 best = load<F32>(values);
  for (int i = kLanes; i < count; i += kLanes) best = larger(best, load<F32>(values + i));
  const float top = largest<float>(best);
  for (int i = 0; i < count; i += kLanes) {
    if (const uint32_t bits = lane_bits(load<F32>(values + i) == top)) return i + __builtin_ctz(bits);
  }
  return 0;
}

// A node of the tree that is being grown, and the children that it has left. The root is row 0.
struct Branch {
  // Each entry that was found keeps its 16 lanes, and the first lane has the match's token. A token's first lane has
  // all of its chance.
  alignas(64) int32_t tokens[kContexts * kEntryWords];
  alignas(64) float chances[kContexts * kEntryWords];
  int lanes, best;
  int32_t token, parent, depth, state;
  Match match;
};

// What all requests share.
struct Sources {
  explicit Sources(const Args& args) : table(args), automaton(args), guesses(args.ints("guesses")) {}
  DraftTable table;
  Automaton automaton;
  Ints guesses;
};

template <class Token>
class TreeGrower {
 public:
  TreeGrower(const Sources& sources, const Ints& tokens, int64_t slot, int64_t length, float temperature, int64_t seed,
             int64_t salt)
      : sources_(sources), tokens_(tokens), slot_(slot), length_(length), temperature_(temperature), seed_(seed),
        salt_(salt) {}

  // Returns the number of nodes.
  int32_t grow(int k, int64_t max_depth, bool chain, int32_t state, int32_t* drafts, int32_t* parents,
               float* chances) const {
    const std::unique_ptr<Branch[]> rows(new Branch[k]);
    // The chance of each row's best child.
    std::vector<float> offers((k + kLanes - 1) / kLanes * kLanes);
    const auto offer = [&](int row) {
      rows[row].best = first_largest(rows[row].chances, rows[row].lanes);
      offers[row] = rows[row].chances[rows[row].best];
    };
    rows[0].depth = 0;
    rows[0].state = state;
    rows[0].match = {};
    for (int node = 0; node < k; ++node) {
      if (rows[node].depth < max_depth) {
        find_children(rows.get(), node, node ? chances[node - 1] : 1.f);
        offer(node);
      }
      const int row = chain ? node : first_largest(offers.data(), node / kLanes * kLanes + kLanes);
      if (!(offers[row] >= kLeastChance)) return node;
      Branch& parent = rows[row];
      const int32_t token = drafts[node] = parent.tokens[parent.best];
      parents[node] = row - 1;
      chances[node] = offers[row];
      if (node + 1 == k) break;
      for (int i = 0; i < parent.lanes; i += kLanes) {
        store(parent.chances + i, load<I32>(parent.tokens + i) == token ? F32{} : load<F32>(parent.chances + i));
      }
      offer(row);
      Branch& child = rows[node + 1];
      child.token = token;
      child.parent = row;
      child.depth = parent.depth + 1;
      child.state = state < 0 ? state : sources_.automaton.follow(parent.state, token);
      const bool copies = token == parent.tokens[0] && parent.match.last + 2 < length_;
      child.match = copies ? Match{parent.match.n + 1, parent.match.last + 1} : Match{};
    }
    return k;
  }

 private:
  static constexpr int64_t kLongestSearch = 32;
  static constexpr float kLeastChance = 1e-9f, kUnknownWeight = 8, kContextWeights[kContexts] = {22, 6, 4, 1};

  Token at(int64_t i) const { return read<Token>(tokens_.address(slot_, i)); }

  // `tail` points at the last of the text's last tokens.
  Match search(const Token* tail, int64_t most) const {
    if (tokens_.steps[1] == sizeof(Token) && length_ > GroupSearch<Token>::kGroup) {
      return *GroupSearch<Token>(tokens_.address(slot_), length_, tail).run(1, most, true);
    }
    Match best;
    for (int64_t last = length_ - 2; last >= 0 && best.n < most; --last) {
      int64_t n = 0;
      while (n < std::min(last + 1, most) && at(last - n) == tail[-n]) ++n;
      if (n > best.n) best = {n, last};
    }
    return best;
  }

  F32 tilt(const Noise& noise, I32 tokens) const {
    const F32 gumbel = 0.75f * noise.gumbel(0, (U32)tokens / kBlock) + 0.25f * noise.gumbel(1, (U32)tokens);
    // No Gumbel is above 17, and `exp2` takes no positive number.
    const float rate = 1.44269504f * std::min(temperature_, 1.f);
    F32 powers[] = {rate * (gumbel - 1.f) - 24.f};
    exp2(powers);
    return powers[0] * 0x1p24f;
  }

  void find_children(Branch* rows, int row, float chance) const {
    Branch& node = rows[row];
    Token text[kLongestSearch];
    Token* const tail = text + kLongestSearch - 1;
    // No match is longer than its parent's by more than one.
    const int64_t most = row ? std::min(rows[node.parent].match.n + 1, kLongestSearch) : kLongestSearch;
    const int64_t wanted = node.match.n ? 3 : std::max<int64_t>(most, 3);
    int64_t back = 0;
    for (int above = row; above > 0 && back < wanted; above = rows[above].parent) tail[-back++] = rows[above].token;
    for (int64_t i = length_ - 1; back < wanted; --i) tail[-back++] = i >= 0 ? at(i) : -1;

    DraftTable::Place places[kContexts];
    sources_.table.find([&](int i) { return tail[-i]; }, salt_, places);
    // The search hides the wait for the entries.
    for (const DraftTable::Place place : places) __builtin_prefetch(place.address);
    if (!node.match.n) node.match = search(tail, most);
    const int32_t copied = node.match.n ? static_cast<int32_t>(at(node.match.last + 1)) : -1;
    const bool guided = node.state >= 0;
    const int64_t bonus = guided ? std::max<int64_t>(sources_.guesses(node.state, 0) >> kTokenBits, 0) : 0;
    const float copy_weight = copied < 0 ? 0.f : node.match.n * node.match.n + bonus;

    alignas(64) float votes[kContexts * kEntryWords];
    float total = kUnknownWeight + copy_weight;
    int lanes = 0;
    for (int kind = 0; kind < kContexts - guided; ++kind) {
      Entry entry;
      const bool found = sources_.table.fetch(places[kind], entry);
      for (int i = 0; i < kEntryWords; i += kLanes) {
        const I32 words = load<I32>(entry.words + i), first = lane_numbers<int32_t>() + (lanes + i) == 0;
        const F32 own = __builtin_convertvector(words >> kTokenBits, F32) * kContextWeights[kind];
        store(node.tokens + lanes + i, first ? splat(copied) : words > 0 ? words & kTokenMask : splat(-1));
        store(votes + lanes + i, first ? splat(copy_weight * kCertain) : own);
      }
      lanes += found * kEntryWords;
      total += found * kContextWeights[kind];
    }
    const int remembered = guided ? lanes : std::max(lanes, kEntryWords);
    if (guided) list_guesses(node, votes, lanes, copied, copy_weight);
    node.lanes = lanes = remembered + guided * kEntryWords;

    const Noise noise(seed_, length_ + node.depth);
    // A loop of its own, so that the vectors' long chains overlap.
    for (int i = 0; i < lanes; i += kLanes) {
      store(node.chances + i, temperature_ < kGreedyBelow ? splat(1.f) : tilt(noise, load<I32>(node.tokens + i)));
    }
    F32 known = {}, tilted = {};
    for (int i = 0; i < lanes; i += kLanes) {
      const I32 tokens = load<I32>(node.tokens + i);
      const F32 own = load<F32>(votes + i);
      F32 factor = load<F32>(node.chances + i);
      for (int lane = 0; guided && lane < kLanes; ++lane) {
        if (tokens[lane] >= 0 && sources_.automaton.follow(node.state, tokens[lane]) < 0) factor[lane] = 0;
      }
      // Within an entry only the match's token can come twice. Four sums, so that no addition waits for the last.
      F32 pooled[4] = {own};
      if (i == 0) pooled[1] = lane_numbers<int32_t>() == 0 ? splat(votes_after_first(node, votes, copied)) : F32{};
      for (int j = (i / kEntryWords + 1) * kEntryWords; j < lanes; j += 4) {
        for (int s = 0; s < 4; ++s) pooled[s] = tokens == node.tokens[j + s] ? pooled[s] + votes[j + s] : pooled[s];
      }
      store(node.chances + i, ((pooled[0] + pooled[1]) + (pooled[2] + pooled[3])) * factor);
      // The guesses leave the unknown tokens' votes as they are.
      known += i < remembered ? own : lane_numbers<int32_t>() + i == 0 ? own : F32{};
      tilted += own * factor;
    }
    const float unknown = std::max(total * kCertain - sum(known), kUnknownWeight * kCertain);
    const float scale = chance / (unknown + sum(tilted));
    for (int i = 0; i < lanes; i += kLanes) store(node.chances + i, load<F32>(node.chances + i) * scale);
  }

  // Fills an entry's lanes from `first` on with the state's guesses, each token once. Lane 0 stays the match's.
  void list_guesses(Branch& node, float* votes, int first, int32_t copied, float copy_weight) const {
    int32_t* const tokens = node.tokens + first;
    std::fill_n(tokens, kEntryWords, -1);
    std::fill_n(votes + first, kEntryWords, 0.f);
    node.tokens[0] = copied;
    votes[0] = copy_weight * kCertain;
    for (int i = 1; i < kEntryWords; ++i) {
      const int32_t word = static_cast<int32_t>(sources_.guesses(node.state, i));
      if (word <= kTokenMask) continue;
      const auto lane = std::find(tokens + 1, tokens + i, word & kTokenMask) - tokens;
      tokens[lane] = word & kTokenMask;
      votes[first + lane] += (word >> kTokenBits) * kCertain;
    }
  }

  static float votes_after_first(const Branch& node, const float* votes, int32_t token) {
    F32 found = {};
    for (int i = 0; i < kEntryWords; i += kLanes) {
      found += (load<I32>(node.tokens + i) == token) & (lane_numbers<int32_t>() + i > 0) ? load<F32>(votes + i) : F32{};
    }
    return sum(found);
  }

  const Sources& sources_;
  const Ints& tokens_;
  int64_t slot_, length_;
  float temperature_;
  int64_t seed_, salt_;
};

SPECOPS_KERNEL(tree_propose) {
  const Sources sources(args);
  const History history(args);
  const Floats temperature = args.floats("temperature");
  const Ints seeds = args.ints("seeds"), salts = args.ints("salts"), max_depth = args.ints("max_depth");
  const Ints states = args.ints("states");
  const Slots param_slot(args.ints("param_slots"), salts ? static_cast<const View&>(salts) : temperature);
  const int k = static_cast<int>(args.integer("k"));
  const bool chain = args.flag("chain");
  const int64_t batch = args.get<Tensor>("num_drafts").shape[0];
  const auto live = [&](int64_t b) { return history.slot(b) >= 0 && param_slot(b) >= 0; };

  int64_t total = 0;
  for (int64_t b = 0; b < batch; ++b) {
    if (!live(b)) continue;
    total += history.length(history.slot(b)) + 1024;
    if (temperature) check_temperature(temperature, param_slot(b));
  }
  // Wrong edges of an automaton show only as the trees grow.
  if (args.check_only && !states) return;

  int32_t *drafts = args.filled("drafts", -1), *parents = args.filled("parents", -1);
  int32_t* num_drafts = args.filled("num_drafts", 0);
  float* chances = args.filled("chances", 0.f);
  parallel_for(k ? batch : 0, total * k, args.threads, [&](int64_t b) {
    if (!live(b)) return;
    const int32_t state = states ? sources.automaton.start(states, b) : -1;
    if (state == kDead) return;
    const int64_t slot = history.slot(b), p = param_slot(b), at = b * k;
    const auto grow = [&](auto width) {
      const TreeGrower<decltype(width)> grower(sources, history.tokens, slot, history.lengths(slot),
                                               temperature.value_or(p, 0), seeds.value_or(p, 0), salts.value_or(p, 0));
      return grower.grow(k, max_depth.value_or(b, k), chain, state, drafts + at, parents + at, chances + at);
    };
    num_drafts[b] = history.tokens.dtype == DType::i32 ? grow(int32_t{}) : grow(int64_t{});
  });
}

SPECOPS_END_SIMD
