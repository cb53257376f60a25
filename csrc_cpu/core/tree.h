// A request's sampling rows as a tree. A chain is the tree in which each row follows the one before.
#pragma once

#include "batch.h"

namespace specops {

struct Node {
  int64_t token = -1;  // The row's input: the draft that leads to it.
  int32_t parent = 0;  // A sampling row.
  int32_t depth = 0;   // -1 for padding.
};

struct Tree : std::vector<Node> {
  using vector::vector;
  int64_t rows() const { return size(); }
  // The first child of row j that holds this token, or -1.
  int64_t child(int64_t j, int64_t token) const {
    for (int64_t i = j + 1; i < rows(); ++i) {
      if ((*this)[i].depth > 0 && (*this)[i].parent == j && (*this)[i].token == token) return i;
    }
    return -1;
  }
  // Calls visit(row) for row j and its ancestors, last first, without row 0.
  template <class Visit>
  void for_each_on_path(int64_t j, Visit visit) const {
    for (; j > 0; j = (*this)[j].parent) visit(j);
  }
};

// What sampling and verifying one row gives.
struct RowResult {
  int64_t token;
  bool goes_on;         // To a child that holds the token, if there is one.
  Status status = kOk;  // With any other, there is no token.
};

class Drafts {
 public:
  explicit Drafts(const Args& args)
      : drafts_(args.ints("drafts")),
        parents_(args.ints_if_declared("parents")),
        flat_(args.declared("flat_drafts") && args.flag("flat_drafts")) {
    const int64_t* k = args.declared("k") ? args.find<int64_t>("k") : nullptr;
    slots = !drafts_ && !parents_ ? INT32_MAX : !flat_ ? (drafts_ ? drafts_ : parents_).shape[1] : k ? *k : kMaxDrafts;
  }

  void check(int64_t b, Span rows) const {
    if (rows.count > slots + 1) {
      refuse("cu_rows gives request ", b, " ", rows.count, " sampling rows, but ", (drafts_ ? drafts_ : parents_).name,
             " has room for ", slots, " + 1");
    }
    if (parents_) tree(b, rows);
  }

  // In a chain a negative draft is never accepted, but the rows after it are no padding.
  Tree tree(int64_t b, Span rows) const {
    Tree tree(rows.count);
    for (int32_t i = 0; i + 1 < rows.count; ++i) {
      const auto entry = [&](const Ints& table) { return flat_ ? table(rows.first + i + 1) : table(b, i); };
      const int64_t token = drafts_ ? entry(drafts_) : 0, parent = parents_ ? entry(parents_) : i - 1;
      tree[i + 1] = {token, 0, -1};
      if (parents_ && token < 0) continue;
      if (parent < -1 || parent >= i) {
        refuse("parents gives draft ", i, " of request ", b, " the parent ", parent,
               ", but it must be -1 or an earlier draft");
      }
      const int32_t above = tree[parent + 1].depth;
      tree[i + 1] = {token, static_cast<int32_t>(parent + 1), above < 0 ? -1 : above + 1};
    }
    return tree;
  }

  int64_t slots;

 private:
  static constexpr int64_t kMaxDrafts = 1024;
  Ints drafts_, parents_;
  bool flat_;
};

// A history split into prompt and output, and the drafts that follow it.
struct Context : History {
  Context(const Args& args, const Requests& requests)
      : History(args), prompt_lengths(args.ints("prompt_lengths")), drafts(args) {
    requests.for_each([&](int64_t b, int64_t) {
      prompt_lengths.count(slot(b), length(slot(b)));
      drafts.check(b, requests.sampling(b));
    });
  }

  Ints prompt_lengths;
  Drafts drafts;
};

}  // namespace specops
