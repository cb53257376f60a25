// The step's last stage, whole or sharded: walk each request's tree, stop, and append.
#pragma once

#include "append.h"
#include "stop_rules.h"
#include "tree.h"

namespace specops {

// For each request it calls with_request(b, p, rows, tree, walk), which calls walk(verify), and verify(j, entry) gives
// the `RowResult` of sampling row j. `entry` is its token's place in the outputs, or -1 past the stop. Whether the
// history is overrun depends on the tokens, so all but the append also runs when only checking.
template <class WithRequest>
void finish_step(const Args& args, const Requests& requests, const Context& context, int64_t bytes,
                 WithRequest with_request) {
  const StopTables stop_tables(args);
  int32_t *new_tokens = args.filled("new_tokens", -1), *path = args.filled("path", -1);
  int32_t* status = args.filled("status", 0);
  const Stops stops(args);

  parallel_for(requests.batch(), bytes, args.threads, [&](int64_t b) {
    const int64_t slot = context.slot(b), p = requests.table_row(b);
    if (slot < 0 || p < 0) return stops.set(b, 0, {});
    const Span rows = requests.sampling(b);
    const int64_t length = context.length(slot);
    const int64_t generated = length - std::clamp<int64_t>(context.prompt_lengths(slot), 0, length);
    Stop stop{generated >= stop_tables.max_tokens(p) ? kLength : kGoesOn};
    if (rows.count == 0) return stops.set(b, 0, stop);

    StopWalk stop_walk(stop_tables, slot, p, generated);
    const Tree tree = context.drafts.tree(b, rows);
    int32_t kept = 0;
    with_request(b, p, rows, tree, [&](auto verify) {
      for (int64_t j = 0; j >= 0;) {
        // Past the stop the walk goes on only for the status that the separate ops would give.
        const int64_t entry = stop.reason == kGoesOn ? b * (context.drafts.slots + 1) + kept : -1;
        const RowResult result = verify(j, entry);
        if ((status[b] = result.status) != kOk) break;
        if (entry >= 0) {
          new_tokens[entry] = static_cast<int32_t>(result.token);
          path[entry] = static_cast<int32_t>(j);
          ++kept;
          stop = stop_walk.advance(result.token);
        }
        j = result.goes_on ? tree.child(j, result.token) : -1;
      }
    });
    stops.set(b, kept, stop);
  });
  const auto slot_of = [&](int64_t b) { return requests.table_row(b) < 0 ? -1 : context.slot(b); };
  append(context, slot_of, args.ints("new_tokens"), args.ints("num_kept"), args);
}

}  // namespace specops
