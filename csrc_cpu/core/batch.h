// Which rows and slots belong to which request. Constructors refuse wrong values, before any write.
#pragma once

#include <algorithm>

#include "args.h"
#include "parallel.h"

namespace specops {

inline constexpr float kGreedyBelow = 1e-5f;

// Two states, and mask rows, that are in no table: one allows every token, and the other none.
inline constexpr int32_t kNoGrammar = -1, kDead = -2;

enum Status : int32_t { kOk = 0, kAllBanned = 1, kNotFinite = 2, kNotProbabilities = 3 };

// Maps a request to its row in a table; negative for padding.
class Slots {
 public:
  Slots(const Ints& slots, const View& table) : slots_(slots) {
    for (int64_t b = 0; table && b < slots.shape[0]; ++b) {
      if (slots(b) >= table.shape[0]) {
        refuse(slots.name, "[", b, "] is ", slots(b), " but ", table.name, " has ", table.shape[0], " slots");
      }
    }
  }
  int64_t operator()(int64_t b) const { return slots_.value_or(b, b); }

 private:
  Ints slots_;
};

struct Span {
  int64_t first, count;
};

// Offsets begin at 0, never decrease, and end within the `size` things that they count.
inline void check_offsets(const Ints& offsets, int64_t size, const char* things) {
  if (offsets(0) != 0) refuse(offsets.name, "[0] is ", offsets(0), " but must be 0");
  for (int64_t b = 1; b < offsets.shape[0]; ++b) {
    const int64_t begin = offsets(b - 1), end = offsets(b);
    if (end < begin) refuse(offsets.name, " decreases from ", begin, " to ", end, " at entry ", b);
    if (end > size) refuse(offsets.name, "[", b, "] is ", end, " but there are ", size, " ", things);
  }
}

class Rows {
 public:
  Rows(const Args& args, int64_t num_rows)
      : cu_rows_(args.ints("cu_rows")), num_prompt_rows_(args.ints_if_declared("num_prompt_rows")) {
    check_offsets(cu_rows_, num_rows, "rows");
    for (int64_t b = 0; num_prompt_rows_ && b < batch(); ++b) num_prompt_rows_.count(b, cu_rows_(b + 1) - cu_rows_(b));
  }
  int64_t batch() const { return cu_rows_.shape[0] - 1; }
  int64_t used() const { return cu_rows_(batch()); }
  Span prompt(int64_t b) const { return {cu_rows_(b), num_prompt_rows_.value_or(b, 0)}; }
  Span sampling(int64_t b) const {
    const int64_t first = cu_rows_(b) + num_prompt_rows_.value_or(b, 0);
    return {first, cu_rows_(b + 1) - first};
  }
  int64_t owner(int64_t row) const {
    int64_t low = 0, high = batch();
    while (high - low > 1) {
      const int64_t middle = (low + high) / 2;
      (cu_rows_(middle) <= row ? low : high) = middle;
    }
    return low;
  }

 private:
  Ints cu_rows_, num_prompt_rows_;
};

// Rows, and each request's row in the parameter tables. A request with a negative slot of either kind, or that samples
// nothing, is padding.
class Requests : public Rows {
 public:
  Requests(const Args& args, const View& logits, const View& table)
      : Rows(args, logits.shape[0]),
        table_row(args.ints_if_declared("param_slots"), table),
        slots_(args.ints_if_declared("slots")) {}
  // Negative for padding.
  int64_t param_slot(int64_t b) const {
    return sampling(b).count > 0 && slots_.value_or(b, 0) >= 0 ? table_row(b) : -1;
  }
  // Calls visit(request, param_slot) for each request that is not padding.
  template <class Visit>
  void for_each(Visit visit) const {
    for (int64_t b = 0; b < batch(); ++b) {
      if (const int64_t p = param_slot(b); p >= 0) visit(b, p);
    }
  }
  // The same with the request's sampling rows as well, for `bytes` of work in all.
  template <class Visit>
  void for_each_in_parallel(int64_t bytes, int threads, Visit visit) const {
    parallel_for(batch(), bytes, threads, [&](int64_t b) {
      if (const int64_t p = param_slot(b); p >= 0) visit(b, p, sampling(b));
    });
  }

  const Slots table_row;

 private:
  Ints slots_;
};

struct History {
  explicit History(const Args& args)
      : tokens(args.ints("tokens")), lengths(args.ints("lengths")), slot(args.ints_if_declared("slots"), tokens) {}
  int64_t length(int64_t s) const { return lengths.count(s, tokens.shape[1]); }

  Ints tokens, lengths;
  Slots slot;
};

inline void check_temperature(const Floats& temperature, int64_t p) {
  if (!(temperature(p) >= 0 && temperature(p) < kInf)) {
    refuse("temperature[", p, "] is ", temperature(p), " but must be finite and not negative");
  }
}

// Where a token's bytes lie in `vocab_bytes`. An id outside the table has none.
inline Span token_bytes(const Ints& offsets, const View& bytes, int64_t token) {
  if (token < 0 || token >= offsets.shape[0] - 1) return {0, 0};
  const int64_t end = offsets.count(token + 1, bytes.shape[0]), first = offsets.count(token, end);
  return {first, end - first};
}

inline bool mask_allows(const Ints& bitmask, int64_t row, int64_t token) {
  return token / 32 < bitmask.shape[1] && bitmask(row, token / 32) >> token % 32 & 1;
}

inline void check_mask_row(const Ints& bitmask, int64_t b, int64_t start, int64_t j) {
  if (start >= bitmask.shape[0] - j) {
    refuse("mask_starts[", b, "] is ", start, " and ", j + 1, " mask rows are needed, but bitmask has ",
           bitmask.shape[0], " rows");
  }
}

}  // namespace specops
