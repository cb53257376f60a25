// Appends new tokens to the histories.
#pragma once

#include "batch.h"

namespace specops {

// Refuses whatever would overrun or mix up the histories, and only then writes.
// `slot_of(b)` is negative for a padding request.
template <class SlotOf>
void append(const History& history, SlotOf slot_of, const Ints& new_tokens, const Ints& num_new, const Args& args) {
  const int64_t batch = num_new.shape[0], width = history.tokens.shape[1];
  std::vector<bool> named(history.tokens.shape[0]);
  for (int64_t b = 0; b < batch; ++b) {
    const int64_t slot = slot_of(b);
    if (slot < 0) continue;
    if (named[slot]) refuse("slots names slot ", slot, " twice");
    named[slot] = true;
    const int64_t length = history.length(slot), count = num_new.count(b, new_tokens.shape[1]);
    if (length + count > width) {
      refuse("lengths[", slot, "] + ", num_new.name, "[", b, "] is ", length + count, " but tokens has ", width,
             " columns");
    }
    for (int64_t j = 0; j < count; ++j) {
      const int64_t token = new_tokens(b, j);
      if (token < INT32_MIN || token > INT32_MAX) refuse("new_tokens[", b, ", ", j, "] is ", token, ", beyond int32");
    }
  }
  if (args.check_only) return;

  parallel_for(batch, batch * new_tokens.shape[1] * 16, args.threads, [&](int64_t b) {
    const int64_t slot = slot_of(b);
    if (slot < 0) return;
    const int64_t length = history.lengths(slot), count = num_new(b);
    for (int64_t j = 0; j < count; ++j) history.tokens.set(slot, length + j, new_tokens(b, j));
    history.lengths.set(slot, 0, length + count);
  });
}

}  // namespace specops
