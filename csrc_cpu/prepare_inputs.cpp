#include "core/dispatch.h"
#include "core/tree.h"

namespace specops {
namespace {

// A request's inputs have the cache indices `first..first+count-1`.
struct Share {
  int64_t slot = -1, length = 0, first = 0, count = 0;
  Tree tree;
  int64_t rows() const { return first < length ? std::max<int64_t>(first + count - length + 1, 0) : 0; }
};

Share share_of(const Args& args, const History& history, int64_t b, int64_t room) {
  const Ints drafts = args.ints("drafts"), blocks = args.ints("block_table"), max_inputs = args.ints("max_inputs");
  const int64_t block_size = args.integer("block_size"), shift = args.integer("shift"), slot = history.slot(b);
  if (slot < 0 || args.ints("ended").value_or(slot, 0) != 0) return {};
  const int64_t length = history.length(slot), computed = args.ints("computed").count(slot, length);
  if (computed < length && length + shift > history.tokens.shape[1]) {
    refuse("lengths[", slot, "] + shift is ", length + shift, " but tokens has ", history.tokens.shape[1], " columns");
  }
  int64_t num_drafts = drafts.shape[1];
  while (num_drafts > 0 && drafts(b, num_drafts - 1) < 0) --num_drafts;
  const int64_t first = computed < length ? computed : length + args.integer("first_draft");
  int64_t end = std::min(length + num_drafts, first + (max_inputs ? std::min(max_inputs.count(b), room) : room));
  for (int64_t i = 0; i * block_size < end; ++i) {
    if (i == blocks.shape[1] || blocks(slot, i) < 0) {
      end = i * block_size;
    } else if (blocks(slot, i) > (INT32_MAX - block_size + 1) / block_size) {
      refuse("block_table[", slot, ", ", i, "] is ", blocks(slot, i), ", whose cache slots pass int32");
    }
  }
  Tree tree = Drafts(args).tree(b, {0, num_drafts + 1});
  // Here what follows padding is padding in a chain too.
  for (int64_t j = 1; j < tree.rows(); ++j) {
    if (tree[j].token < 0 || tree[tree[j].parent].depth < 0) tree[j].depth = -1;
  }
  return {slot, length, first, std::max<int64_t>(end - first, 0), std::move(tree)};
}

}  // namespace

SPECOPS_KERNEL(prepare_inputs) {
  const History history(args);
  const Ints blocks = args.ints("block_table");
  const int64_t batch = args.ints("drafts").shape[0], num_inputs = args.integer("num_inputs");
  const int64_t block_size = args.integer("block_size"), shift = args.integer("shift");
  int32_t *ids = args.filled("input_ids", 0), *positions = args.filled("positions", 0);
  int32_t *cache_slots = args.filled("cache_slots", -1), *requests = args.filled("requests", -1);
  int32_t *nodes = args.filled("nodes", -1), *previous = args.filled("previous", -1);
  int32_t *cu_inputs = args.output("cu_inputs"), *cu_rows = args.output("cu_rows");
  int32_t* logit_rows = args.filled("logit_rows", 0);

  cu_inputs[0] = cu_rows[0] = 0;
  for (int64_t b = 0; b < batch; ++b) {
    const Share own = share_of(args, history, b, num_inputs - cu_inputs[b]);
    cu_inputs[b + 1] = cu_inputs[b] + own.count;
    cu_rows[b + 1] = cu_rows[b] + own.rows();
    for (int64_t i = cu_inputs[b], index = own.first; i < cu_inputs[b + 1]; ++i, ++index) {
      const int64_t node = index - own.length + 1;
      cache_slots[i] = blocks(own.slot, index / block_size) * block_size + index % block_size;
      requests[i] = b;
      nodes[i] = std::max<int64_t>(node, -1);
      if (node >= 0 && own.rows()) logit_rows[cu_rows[b] + node] = i;
      if (node > 0 && own.tree[node].depth < 0) continue;
      const int64_t token = node > 0 ? own.tree[node].token : history.tokens(own.slot, index + shift);
      const int64_t follows = node > 0 ? own.length - 1 + own.tree[node].parent : index - 1;
      ids[i] = std::clamp<int64_t>(token, -INT32_MAX, INT32_MAX);
      positions[i] = node > 0 ? own.length - 1 + own.tree[node].depth : index;
      if (follows >= own.first) previous[i] = cu_inputs[b] + follows - own.first;
    }
  }
}

}  // namespace specops
