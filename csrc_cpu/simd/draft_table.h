// The draft table, whose layout reference/draft_table.py describes.
#pragma once

#include "noise.h"

SPECOPS_BEGIN_SIMD
constexpr int kContexts = 4, kEntryWords = 16, kTokenBits = 20;
constexpr int32_t kCertain = 2047, kTokenMask = (1 << kTokenBits) - 1;

struct alignas(64) Entry {
  int32_t words[kEntryWords];
};

class DraftTable {
 public:
  struct Place {
    char* address;
    int32_t key;
  };

  explicit DraftTable(const Args& args) : table_(args.ints("table")) {}

  // `back(i)` is the token i places before the text's last one, or -1.
  template <class Back>
  void find(Back back, int64_t salt, Place (&places)[kContexts]) const {
    constexpr uint32_t kSeed = 0x7F4A7C15;
    const uint32_t one = mix(kSeed, back(0)), two = mix(one, back(1));
    const U32 hashes = {mix(two, back(2)), two, one, mix(kSeed, back(1))};
    const U32 keys = salt ? Noise(salt, 0).bits(0, hashes) : hashes;
    const U32 spots = salt ? Noise(salt, 1).bits(0, hashes) : hashes;
    for (int kind = 0; kind < kContexts; ++kind) {
      places[kind] = {table_.address(kind, spots[kind] * table_.shape[1] >> 32), static_cast<int32_t>(keys[kind])};
    }
  }

  // Its words without the key; all 0 if the place holds another context.
  bool fetch(Place place, Entry& entry) const {
    const int32_t held = read<int32_t>(place.address) == place.key ? -1 : 0;
    const char* words = place.address;
    if (!dense()) {
      for (int i = 0; i < kEntryWords; ++i) entry.words[i] = read<int32_t>(place.address + i * table_.steps[2]);
      words = reinterpret_cast<const char*>(entry.words);
    }
    for (int i = 0; i < kEntryWords; i += kLanes) {
      store(entry.words + i, load<I32>(words + 4 * i) & (lane_numbers<int32_t>() + i > 0) & held);
    }
    return held;
  }

  // Writes each word to its column. Those for column 0 are lost, since the key is written last.
  void put(Place place, const int32_t* words, const int32_t* columns, int count) const {
    const int64_t step = table_.steps[2];
    if (dense()) __builtin_memset(place.address, 0, sizeof(Entry));
    for (int i = 1; !dense() && i < kEntryWords; ++i) write(place.address + i * step, 0);
    // Volatile, or the compiler makes it a vector scatter, which is slower.
    for (int j = 0; j < count; ++j) *reinterpret_cast<volatile int32_t*>(place.address + columns[j] * step) = words[j];
    write(place.address, place.key);
  }

 private:
  static uint32_t mix(uint32_t key, int64_t token) {
    key = (key ^ static_cast<uint32_t>(token)) * 0x9E3779B1;
    return key ^ key >> 15;
  }
  bool dense() const { return table_.steps[2] == sizeof(int32_t); }

  Ints table_;
};
SPECOPS_END_SIMD
