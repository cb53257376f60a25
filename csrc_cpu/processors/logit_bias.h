// Adds a request's biases to its listed tokens.
#pragma once

#include "../simd/row.h"

SPECOPS_BEGIN_SIMD
class Biases {
 public:
  Biases(const Ints& token_ids, const Floats& bias, const Ints& num_ids, const Requests& requests, int64_t vocab)
      : token_ids_(token_ids), num_ids_(num_ids), bias_(bias), vocab_(vocab) {
    if (!token_ids) return;
    std::vector<bool> listed(vocab);
    requests.for_each([&](int64_t b, int64_t p) {
      for_each(p, [&](int64_t token, float value) {
        if (listed[token]) refuse(token_ids.name, "[", p, "] lists token ", token, " twice");
        if (!(value < kInf)) refuse("bias[", p, "] is ", value, " for token ", token, " but must be finite or -inf");
        listed[token] = true;
        bytes += 64 * requests.sampling(b).count;
      });
      for_each(p, [&](int64_t token, float) { listed[token] = false; });
    });
  }

  // Calls visit(token, bias) for each of a request's ids that is in the vocabulary.
  template <class Visit>
  void for_each(int64_t p, Visit visit) const {
    for (int64_t i = 0, count = num_ids_.count_or_all(p, token_ids_.shape[1]); i < count; ++i) {
      if (const int64_t token = token_ids_(p, i); token >= 0 && token < vocab_) visit(token, bias_(p, i));
    }
  }
  static void add(const Row& row, int64_t token, float bias) { row.set(token, row.get(token) + bias); }

  int64_t bytes = 0;

 private:
  Ints token_ids_, num_ids_;
  Floats bias_;
  int64_t vocab_;
};
SPECOPS_END_SIMD
