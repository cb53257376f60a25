// Bans the tokens that would complete a bad word.
#pragma once

#include "../core/tree.h"

namespace specops {

class BadWords {
 public:
  // `starts` says where in each history a word may begin.
  BadWords(const Args& args, const Requests& requests, const Context& context, const Ints& starts)
      : word_tokens_(args.ints("word_tokens")),
        word_offsets_(args.ints("word_offsets")),
        num_words_(args.ints("num_words")),
        starts_(starts),
        context_(context) {
    if (!word_tokens_) return;
    requests.for_each([&](int64_t b, int64_t p) {
      starts.count(context.slot(b), context.lengths(context.slot(b)));
      const int64_t count = num_words_.count_or_all(p, word_offsets_.shape[1] - 1);
      for (int64_t i = 0; i < count; ++i) {
        const int64_t begin = word_offsets_(p, i), end = word_offsets_(p, i + 1);
        if (begin < 0 || end < begin || end > word_tokens_.shape[1]) {
          refuse("word_offsets[", p, "] gives word ", i, " the range ", begin, " to ", end, ", but word_tokens has ",
                 word_tokens_.shape[1], " columns");
        }
      }
      bytes += 64 * count * requests.sampling(b).count;
    });
  }

  // Calls ban(j, token) for each token that would complete a word on one of these rows of the tree.
  template <class Ban>
  void for_each_ban(int64_t slot, int64_t p, const Tree& tree, Span rows, int64_t vocab, Ban ban) const {
    if (!word_tokens_) return;
    const int64_t length = context_.lengths(slot), output = length - starts_(slot);
    for (int64_t word = 0, count = num_words_.value_or(p, word_offsets_.shape[1] - 1); word < count; ++word) {
      const int64_t begin = word_offsets_(p, word), last = word_offsets_(p, word + 1) - 1;
      const int64_t banned = last < begin ? -1 : word_tokens_(p, last);
      if (banned < 0 || banned >= vocab) continue;
      for (int64_t j = rows.first; j < rows.first + rows.count; ++j) {
        if (tree[j].depth < 0 || last - begin > output + tree[j].depth) continue;
        int64_t at = last;
        for (int64_t node = j, position = length; at > begin; --at) {
          const int64_t seen = node > 0 ? tree[node].token : context_.tokens(slot, --position);
          if (seen < 0 || seen != word_tokens_(p, at - 1)) break;
          node = tree[node].parent;
        }
        if (at == begin) ban(j, banned);
      }
    }
  }

  int64_t bytes = 0;

 private:
  Ints word_tokens_, word_offsets_, num_words_, starts_;
  const Context& context_;
};

}  // namespace specops
