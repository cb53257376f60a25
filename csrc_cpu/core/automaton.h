// A grammar's table of transitions, and the bytes of each token.
#pragma once

#include "batch.h"

namespace specops {

// A pool of grammars is large and a call reads little of it, so values are refused as they are read.
struct Automaton {
  explicit Automaton(const Args& args)
      : transitions(args.ints("transitions")), offsets(args.ints("vocab_offsets")), bytes(args.bytes("vocab_bytes")) {}

  int64_t num_states() const { return transitions.shape[0]; }
  int64_t num_tokens() const { return offsets.shape[0] - 1; }
  uint8_t byte(int64_t i) const { return read<uint8_t>(bytes.address(i)); }
  Span bytes_of(int64_t token) const { return token_bytes(offsets, bytes, token); }

  int32_t start(const Ints& states, int64_t b) const {
    if (states(b) < kDead || states(b) >= num_states()) {
      refuse(states.name, "[", b, "] is ", states(b), " but must be -2, -1 or one of the ", num_states(), " states");
    }
    return static_cast<int32_t>(states(b));
  }

  // Where an edge in a table with a row for each state leads.
  int32_t target(const Ints& edges, int64_t state, int64_t column) const {
    const int64_t next = edges(state, column);
    if (next >= num_states()) {
      refuse(edges.name, "[", state, ", ", column, "] is ", next, " but there are ", num_states(), " states");
    }
    return next < 0 ? kDead : static_cast<int32_t>(next);
  }

  // The state after a token's bytes, from a state that is not negative.
  int32_t follow(int32_t state, int64_t token) const {
    const Span span = bytes_of(token);
    for (int64_t i = 0; i < span.count && state >= 0; ++i) state = target(transitions, state, byte(span.first + i));
    return span.count ? state : kDead;
  }

  Ints transitions, offsets;
  View bytes;
};

}  // namespace specops
