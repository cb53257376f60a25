#include "core/dispatch.h"
#include "core/entries.h"

namespace specops {
namespace {

// `row` gets the window of `slot` with the inputs `kept[first..first+count-1]` pushed into it.
struct Push {
  int64_t row, slot, first, count;
};

// A request's checkpoints come before its own row, since they read its old window.
std::vector<Push> pushes_of(const Args& args, int64_t num_rows) {
  const Ints cu_kept = args.ints("cu_kept"), slots = args.ints("slots");
  const Ints computed = args.ints("computed"), checkpoints = args.ints("checkpoints");
  check_offsets(cu_kept, args.ints("kept").shape[0], "entries in kept");
  const Slots slot_of(slots, computed);
  std::vector<Push> pushes;
  std::vector<int64_t> rows;
  for (int64_t b = 0; b + 1 < cu_kept.shape[0]; ++b) {
    const int64_t slot = slot_of(b), first = cu_kept(b), count = cu_kept(b + 1) - first;
    if (slot < 0 || count == 0) continue;
    if (slot >= num_rows) refuse("slots gives request ", b, " row ", slot, " but a state has ", num_rows, " rows");
    if (computed) {
      const int64_t interval = args.integer("interval"), before = computed.count(slot, INT32_MAX) - count;
      if (before < 0) refuse("computed[", slot, "] is less than the ", count, " inputs kept; commit them first");
      for (int64_t m = before / interval; m < std::min((before + count) / interval, checkpoints.shape[1]); ++m) {
        const int64_t row = checkpoints(slot, m);
        if (row >= num_rows) refuse("checkpoints[", slot, ", ", m, "] is ", row, " but a state has ", num_rows, " rows");
        if (row >= 0) pushes.push_back({row, slot, first, (m + 1) * interval - before});
      }
    }
    pushes.push_back({slot, slot, first, count});
  }
  for (const Push& push : pushes) rows.push_back(push.row);
  check_distinct(rows, computed ? "slots, with checkpoints," : "slots", "row");
  return pushes;
}

}  // namespace

SPECOPS_KERNEL(commit_states_) {
  const auto &states = args.get<std::vector<Tensor>>("state_caches"), &values = args.get<std::vector<Tensor>>("values");
  const Ints kept = args.ints("kept");
  int64_t num_rows = INT32_MAX, num_values = INT32_MAX, widest = 0, bytes = 0;
  for (size_t i = 0; i < states.size(); ++i) {
    num_rows = std::min(num_rows, states[i].shape[0]);
    num_values = std::min(num_values, values[i].shape[0]);
    widest = std::max(widest, states[i].shape[1]);
    bytes += entry_bytes(states[i], 1);
  }
  const std::vector<Push> pushes = pushes_of(args, num_rows);
  for (const Push& push : pushes) {
    for (int64_t i = push.first + std::max<int64_t>(push.count - widest, 0); i < push.first + push.count; ++i) {
      if (kept(i) >= num_values) refuse("kept[", i, "] is ", kept(i), " but one of values has ", num_values, " rows");
    }
  }
  if (args.check_only) return;

  parallel_for(states.size(), bytes * pushes.size(), args.threads, [&](int64_t i) {
    const Entry state(states[i]), value(values[i]);
    const int64_t window = entry_bytes(states[i], 2) ? states[i].shape[1] : 0;
    for (const auto [row, slot, first, count] : pushes) {
      for (int64_t place = 0; place < window; ++place) {
        const int64_t pushed = count + place - window;
        if (pushed < 0) {
          copy_entry(state[row][place], state[slot][count + place]);
        } else if (kept(first + pushed) >= 0) {
          copy_entry(state[row][place], value[kept(first + pushed)]);
        }
      }
    }
  });
}

}  // namespace specops
