// Forces the end of thinking once its budget is spent.
#pragma once

#include "../core/tree.h"

namespace specops {

// One request's thinking. It reads the history once, and only when some row may be past the budget.
class Thinking {
 public:
  using Marker = std::vector<int64_t>;

  struct Tables {
    Tables(const Args& args, const Requests& requests, const History& history, int64_t vocab)
        : history(history),
          budget(args.ints("thinking_budget")),
          turn_starts(args.ints("turn_starts")),
          start(args.ints("start_marker")),
          end(args.ints("end_marker")),
          ending(args.ints("forced_ending")),
          vocab(vocab) {
      requests.for_each([&](int64_t b, int64_t p) {
        if (budget.value_or(p, -1) < 0) return;
        turn_starts.count(history.slot(b), history.length(history.slot(b)));
        marker(start, p);
        const Marker last = marker(end, p), forced = marker(ending, p);
        if (last.empty()) refuse("end_marker[", p, "] is empty, so thinking could never end");
        if (!forced.empty() && std::search(forced.begin(), forced.end(), last.begin(), last.end()) == forced.end()) {
          refuse("forced_ending[", p, "] must hold end_marker[", p, "], or it would be forced for ever");
        }
      });
    }

    Marker marker(const Ints& table, int64_t p) const {
      Marker ids;
      for (int64_t i = 0; i < table.shape[1] && table(p, i) >= 0; ++i) {
        if (table(p, i) >= vocab) {
          refuse(table.name, "[", p, "] holds ", table(p, i), " but there are ", vocab, " tokens");
        }
        ids.push_back(table(p, i));
      }
      return ids;
    }

    const History& history;
    Ints budget, turn_starts, start, end, ending;
    int64_t vocab;
  };

  Thinking(const Tables& tables, int64_t slot, int64_t p, const Tree& tree)
      : tokens_(tables.history.tokens),
        tree_(tree),
        slot_(slot),
        length_(tables.history.lengths(slot)),
        budget_(tables.budget.value_or(p, -1)),
        turn_(budget_ < 0 ? 0 : tables.turn_starts(slot)),
        may_force_(budget_ >= 0 && length_ + tree.rows() - turn_ > budget_) {
    if (!may_force_) return;
    start_ = tables.marker(tables.start, p), end_ = tables.marker(tables.end, p);
    ending_ = tables.marker(tables.ending, p);
    if (ending_.empty()) ending_ = end_;
    started_ = end_of_first(start_, turn_, {});
    ended_ = end_of_first(end_, started_, {});
  }

  // The token that sampling row j must give, or -1.
  int64_t forced(int64_t j) const {
    if (!may_force_ || tree_[j].depth < 0) return -1;
    Marker path(tree_[j].depth);
    tree_.for_each_on_path(j, [&](int64_t row) { path[tree_[row].depth - 1] = tree_[row].token; });
    const auto or_on_path = [&](int64_t in_history, const Marker& marker, int64_t since) {
      const int64_t reaching_path = length_ + 1 - static_cast<int64_t>(marker.size());
      return in_history != kNever ? in_history : end_of_first(marker, std::max(since, reaching_path), path);
    };
    const int64_t started = or_on_path(started_, start_, turn_), ended = or_on_path(ended_, end_, started);
    const int64_t size = length_ + path.size();
    if (size - started < budget_ || ended - started <= budget_) return -1;
    // The longest beginning of the ending that the text ends with. It must include any end marker.
    const int64_t least = std::max<int64_t>(size - ended + static_cast<int64_t>(end_.size()), 0);
    for (int64_t done = std::min<int64_t>(ending_.size() - 1, size - started); done >= least; --done) {
      if (holds(size - done, ending_, done, path)) return ending_[done];
    }
    return -1;
  }

 private:
  static constexpr int64_t kNever = INT64_MAX / 2;

  // Whether the history followed by the path has the first `count` tokens of the marker at `at`.
  bool holds(int64_t at, const Marker& marker, int64_t count, const Marker& path) const {
    int64_t i = 0;
    while (i < count && marker[i] == (at + i < length_ ? tokens_(slot_, at + i) : path[at + i - length_])) ++i;
    return i == count;
  }

  // The index after the first marker that begins at `since` or later.
  int64_t end_of_first(const Marker& marker, int64_t since, const Marker& path) const {
    const int64_t count = marker.size(), last = length_ + static_cast<int64_t>(path.size()) - count;
    for (int64_t at = since; at <= last; ++at) {
      if (count > 0 && at < length_) at = tokens_.find_in_row(slot_, at, length_, marker[0]);
      if (at <= last && holds(at, marker, count, path)) return at + count;
    }
    return kNever;
  }

  const Ints& tokens_;
  const Tree& tree_;
  const int64_t slot_, length_, budget_, turn_;
  const bool may_force_;
  Marker start_, end_, ending_;
  int64_t started_ = kNever, ended_ = kNever;  // In the history.
};

}  // namespace specops
