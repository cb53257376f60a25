#pragma once

#include <algorithm>
#include <vector>

#include "half.h"

namespace specops {

// The best `capacity` entries by `score`, best first. On ties the entry offered first wins.
template <class Entry>
class Leaders {
 public:
  explicit Leaders(size_t capacity) : capacity_(capacity) { entries.reserve(capacity + 1); }
  // The score that an entry must exceed.
  float bar() const { return capacity_ == 0 ? kInf : entries.size() < capacity_ ? -kInf : entries.back().score; }
  void offer(const Entry& entry) {
    if (!(entry.score > bar())) return;
    const auto better = [](const Entry& a, const Entry& b) { return a.score > b.score; };
    entries.insert(std::upper_bound(entries.begin(), entries.end(), entry, better), entry);
    if (entries.size() > capacity_) entries.pop_back();
  }

  std::vector<Entry> entries;

 private:
  size_t capacity_;
};

}  // namespace specops
