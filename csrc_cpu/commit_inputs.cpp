#include "core/dispatch.h"
#include "core/entries.h"

namespace specops {
namespace {

struct Move {
  int64_t to, from;  // Cache slots.
};

// Fills the outputs, and returns all requests' moves in their order.
std::vector<Move> list_kept(const Args& args, const Slots& slot_of) {
  const Ints cache_slots = args.ints("cache_slots"), cu_inputs = args.ints("cu_inputs");
  const Ints cu_rows = args.ints("cu_rows"), path = args.ints("path");
  check_offsets(cu_inputs, cache_slots.shape[0], "inputs");
  check_offsets(cu_rows, cache_slots.shape[0], "inputs");
  int32_t *kept = args.filled("kept", -1), *last = args.filled("last", -1), *cu_kept = args.filled("cu_kept", 0);
  std::vector<Move> moves;
  for (int64_t b = 0, count = 0; b + 1 < cu_inputs.shape[0]; cu_kept[++b] = count) {
    if (slot_of(b) < 0) continue;
    const int64_t rows = cu_rows(b + 1) - cu_rows(b), root = cu_inputs(b + 1) - rows;
    if (root < cu_inputs(b)) refuse("cu_rows gives request ", b, " more rows than cu_inputs gives it inputs");
    for (int64_t i = cu_inputs(b); i < root; ++i) last[b] = kept[count++] = i;
    for (int64_t j = 0, above = -1; j < std::min(rows, path ? path.shape[1] : 1); ++j) {
      const int64_t row = path ? path(b, j) : 0;
      if (row < 0) break;
      if (row <= above || row >= rows) {
        refuse("path[", b, ", ", j, "] is ", row, " but must rise and stay below the request's ", rows, " rows");
      }
      last[b] = kept[count++] = root + (above = row);
      if (row != j) moves.push_back({cache_slots(root + j), cache_slots(root + row)});
    }
  }
  return moves;
}

}  // namespace

SPECOPS_KERNEL(commit_inputs_) {
  const auto& caches = args.get<std::vector<Tensor>>("caches");
  const Ints computed = args.ints("computed"), cu_kept = args.ints("cu_kept");
  const Slots slot_of(args.ints("slots"), computed);
  const std::vector<Move> moves = list_kept(args, slot_of);

  std::vector<int64_t> slots, targets;
  for (int64_t b = 0; b + 1 < cu_kept.shape[0]; ++b) {
    if (slot_of(b) < 0) continue;
    slots.push_back(slot_of(b));
    computed.count(slot_of(b), INT32_MAX - (cu_kept(b + 1) - cu_kept(b)));
  }
  int64_t size = INT64_MAX, bytes = 0;
  for (const Tensor& cache : caches) {
    size = std::min(size, cache.shape[0] * cache.shape[1]);
    bytes += entry_bytes(cache, 2) * moves.size();
  }
  for (const auto [to, from] : moves) {
    targets.push_back(to);
    for (const int64_t each : {to, from}) {
      if (each < 0 || each >= size) refuse("cache_slots holds ", each, ", which is not a slot of every cache");
    }
  }
  check_distinct(slots, "slots", "slot");
  check_distinct(targets, "cache_slots", "cache slot");
  if (args.check_only) return;

  parallel_for(caches.size(), bytes, args.threads, [&](int64_t i) {
    const Entry cache(caches[i]);
    const int64_t block_size = caches[i].shape[1];
    if (entry_bytes(caches[i], 2) == 0) return;
    for (const auto [to, from] : moves) {
      copy_entry(cache[to / block_size][to % block_size], cache[from / block_size][from % block_size]);
    }
  });
  for (int64_t b = 0; b + 1 < cu_kept.shape[0]; ++b) {
    if (slot_of(b) >= 0) computed.set(slot_of(b), 0, computed(slot_of(b)) + cu_kept(b + 1) - cu_kept(b));
  }
}

}  // namespace specops
