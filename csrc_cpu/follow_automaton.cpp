#include "core/automaton.h"
#include "core/dispatch.h"
#include "core/tree.h"

namespace specops {

// Wrong edges show only during the walk, so it also runs when only checking.
SPECOPS_KERNEL(follow_automaton) {
  const Automaton automaton(args);
  const Drafts drafts(args);
  const Ints states = args.ints("states"), parents = args.ints("parents");
  const Ints marker = args.ints("marker"), marker_edges = args.ints("marker_edges");
  const int64_t batch = states.shape[0], rows = drafts.slots + 1;

  const auto follow = [&](int32_t state, int64_t token) {
    if (state < 0 || token < 0) return state;
    int64_t column = 0;
    while (column < marker.shape[0] && marker(column) != token) ++column;
    const int32_t whole = marker_edges ? automaton.target(marker_edges, state, column) : kDead;
    return whole >= 0 ? whole : automaton.follow(state, token);
  };

  int32_t* const row_states = args.output("row_states");
  parallel_for(batch, batch * rows * 256, args.threads, [&](int64_t b) {
    const Tree tree = drafts.tree(b, {0, rows});
    int32_t* const own = row_states + b * rows;
    own[0] = automaton.start(states, b);
    for (int64_t i = 0; i + 1 < rows; ++i) {
      const int64_t parent = parents ? parents(b, i) : i - 1;
      own[i + 1] = follow(own[parent >= 0 && parent < i ? parent + 1 : 0], tree[i + 1].token);
    }
  });
}

}  // namespace specops
