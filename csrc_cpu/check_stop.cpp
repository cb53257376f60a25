#include "core/dispatch.h"
#include "core/stop_rules.h"

namespace specops {

// Only the vocabulary entries that the walk uses are checked, so it also runs when only checking.
SPECOPS_KERNEL(check_stop) {
  const Ints new_tokens = args.ints("new_tokens"), num_new = args.ints("num_new");
  const StopTables tables(args);
  const Slots param_slot(args.ints("param_slots"), tables.stop_ids);
  const Stops stops(args);

  const int64_t batch = num_new.shape[0], bytes_per_token = tables.stop_bytes ? 512 : 64;
  parallel_for(batch, batch * new_tokens.shape[1] * bytes_per_token, args.threads, [&](int64_t b) {
    Stop stop;
    int32_t kept = 0;
    if (tables.history.slot(b) >= 0 && param_slot(b) >= 0) {
      const int64_t count = num_new.count(b, new_tokens.shape[1]);
      StopWalk walk(tables, tables.history.slot(b), param_slot(b));
      if (walk.room() == 0) stop.reason = kLength;
      while (stop.reason == kGoesOn && kept < count) stop = walk.advance(new_tokens(b, kept++));
    }
    stops.set(b, kept, stop);
  });
}

}  // namespace specops
