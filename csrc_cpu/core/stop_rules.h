// The test of one token against a request's stop conditions, shared by every op that stops.
#pragma once

#include "batch.h"

namespace specops {

enum Reason : int32_t { kGoesOn = 0, kStopId = 1, kStopString = 2, kLength = 3 };

struct Stop {
  int32_t reason = kGoesOn, index = -1, overshoot = 0;
};

// The outputs that say where each request stopped.
class Stops {
 public:
  explicit Stops(const Args& args)
      : num_kept_(args.output("num_kept")),
        reason_(args.output("reason")),
        index_(args.output("stop_index")),
        overshoot_(args.output("overshoot")) {}
  void set(int64_t b, int32_t kept, Stop stop) const {
    num_kept_[b] = kept;
    reason_[b] = stop.reason;
    index_[b] = stop.index;
    overshoot_[b] = stop.overshoot;
  }

 private:
  int32_t *num_kept_, *reason_, *index_, *overshoot_;
};

struct StopTables {
  explicit StopTables(const Args& args)
      : num_generated(args.ints_if_declared("num_generated")),
        min_tokens(args.ints("min_tokens")),
        max_tokens(args.ints("max_tokens")),
        stop_ids(args.ints("stop_ids")),
        num_stop_ids(args.ints_if_declared("num_stop_ids")),
        stop_lengths(args.ints("stop_lengths")),
        vocab_offsets(args.ints("vocab_offsets")),
        stop_bytes(args.bytes("stop_bytes")),
        vocab_bytes(args.bytes("vocab_bytes")),
        history(args) {}

  Ints num_generated, min_tokens, max_tokens, stop_ids, num_stop_ids, stop_lengths, vocab_offsets;
  View stop_bytes, vocab_bytes;
  History history;
};

class StopWalk {
 public:
  StopWalk(const StopTables& tables, int64_t slot, int64_t p)
      : StopWalk(tables, slot, p, tables.num_generated.count(p)) {}
  StopWalk(const StopTables& tables, int64_t slot, int64_t p, int64_t generated)
      : tables_(tables),
        p_(p),
        generated_(generated),
        num_ids_(tables.num_stop_ids.count_or_all(p, tables.stop_ids.shape[1])) {
    if (!tables.stop_bytes) return;
    for (int64_t i = 0; i < tables.stop_lengths.shape[1]; ++i) {
      const int64_t size = tables.stop_lengths(p, i), limit = tables.stop_bytes.shape[2];
      if (size < 0 || size > limit) refuse("stop_lengths[", p, ", ", i, "] is ", size, " but must be 0 to ", limit);
      longest_ = std::max(longest_, size);
    }
    const int64_t length = tables.history.length(slot), output = length - generated;
    if (output < 0) tables.num_generated.count(p, length);
    // Only as much earlier output as a string could begin in.
    int64_t from = length;
    for (int64_t bytes = 0; from > output && bytes < longest_ - 1;) {
      bytes += bytes_of(tables.history.tokens(slot, --from)).count;
    }
    for (; from < length; ++from) append_bytes(tables.history.tokens(slot, from));
  }

  // How many more tokens the request may generate.
  int64_t room() const { return std::max(tables_.max_tokens(p_), generated_) - generated_; }

  Stop peek(int64_t token) {
    const size_t before = text_.size();
    const Stop stop = advance(token);
    text_.resize(before);
    --generated_;
    return stop;
  }

  // Needs room() > 0.
  Stop advance(int64_t token) {
    ++generated_;
    for (int64_t i = 0; token >= 0 && i < num_ids_; ++i) {
      if (tables_.stop_ids(p_, i) == token) return {kStopId, static_cast<int32_t>(i), 0};
    }
    if (longest_ > 0) {
      const int64_t before = text_.size();
      append_bytes(token);
      const int64_t after = text_.size();
      for (int64_t end = before + 1; generated_ > tables_.min_tokens(p_) && end <= after; ++end) {
        for (int32_t i = 0; i < tables_.stop_lengths.shape[1]; ++i) {
          if (string_ends_at(i, end)) return {kStopString, i, static_cast<int32_t>(after - end)};
        }
      }
    }
    return {room() == 0 ? kLength : kGoesOn, -1, 0};
  }

 private:
  Span bytes_of(int64_t token) const { return token_bytes(tables_.vocab_offsets, tables_.vocab_bytes, token); }
  void append_bytes(int64_t token) {
    const Span span = bytes_of(token);
    for (int64_t i = 0; i < span.count; ++i) text_.push_back(*tables_.vocab_bytes.address(span.first + i));
  }
  bool string_ends_at(int64_t i, int64_t end) const {
    const int64_t size = tables_.stop_lengths(p_, i);
    if (size == 0 || size > end) return false;
    for (int64_t back = 1; back <= size; ++back) {
      if (text_[end - back] != *tables_.stop_bytes.address(p_, i, size - back)) return false;
    }
    return true;
  }

  const StopTables& tables_;
  int64_t p_, generated_, num_ids_, longest_ = 0;
  std::string text_;
};

}  // namespace specops
