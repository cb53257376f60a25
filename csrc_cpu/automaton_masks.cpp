#include "core/automaton.h"
#include "core/dispatch.h"

namespace specops {

// Few states let any one byte through, so a token starts from the list of its first byte and drops the walks that die.
SPECOPS_KERNEL(automaton_masks) {
  const Automaton automaton(args);
  const View accepting = args.bytes("accepting");
  const Ints stop_ids = args.ints("stop_ids");
  const int64_t states = automaton.num_states(), tokens = automaton.num_tokens(), words = (tokens + 31) / 32;
  for (int64_t i = 0; i < stop_ids.shape[0]; ++i) {
    if (stop_ids(i) >= tokens) refuse("stop_ids[", i, "] is ", stop_ids(i), " but there are ", tokens, " tokens");
  }

  struct Walk {
    int32_t from, at;
  };
  std::vector<Walk> after_first[256];
  // By byte and then state, so that all walks of a token read the same few cache lines.
  std::vector<int32_t> next(256 * states);
  for (int32_t state = 0; state < states; ++state) {
    for (int byte = 0; byte < 256; ++byte) {
      const int32_t at = next[byte * states + state] = automaton.target(automaton.transitions, state, byte);
      if (at >= 0) after_first[byte].push_back({state, at});
    }
  }

  constexpr int64_t kTokensAtOnce = 2048;
  uint32_t* const bitmask = args.filled<uint32_t>("bitmask", 0);
  parallel_for((tokens + kTokensAtOnce - 1) / kTokensAtOnce, tokens * states, args.threads, [&](int64_t part) {
    std::vector<Walk> survivors(states);
    for (int64_t token = part * kTokensAtOnce; token < std::min((part + 1) * kTokensAtOnce, tokens); ++token) {
      const Span span = automaton.bytes_of(token);
      if (span.count == 0 || args.check_only) continue;
      const Walk* walks = after_first[automaton.byte(span.first)].data();
      size_t alive = after_first[automaton.byte(span.first)].size();
      for (int64_t i = 1; i < span.count && alive; ++i, walks = survivors.data()) {
        const int32_t* const column = next.data() + automaton.byte(span.first + i) * states;
        size_t kept = 0;
        for (size_t w = 0; w < alive; ++w) {
          const Walk walk{walks[w].from, column[walks[w].at]};
          survivors[kept] = walk;
          kept += walk.at >= 0;
        }
        alive = kept;
      }
      for (size_t w = 0; w < alive; ++w) bitmask[walks[w].from * words + token / 32] |= 1u << token % 32;
    }
  });

  for (int64_t i = 0; i < stop_ids.shape[0]; ++i) {
    for (int64_t state = 0, id = stop_ids(i); id >= 0 && state < states; ++state) {
      uint32_t& word = bitmask[state * words + id / 32];
      word = *accepting.address(state) ? word | 1u << id % 32 : word & ~(1u << id % 32);
    }
  }
}

}  // namespace specops
