#include "core/dispatch.h"
#include "core/tree.h"

namespace specops {

struct Ranked {
  float worth;
  int32_t index;
  bool operator<(const Ranked& other) const { return worth != other.worth ? worth > other.worth : index < other.index; }
};

// A request's k best nodes, best first.
inline std::vector<Ranked> best_nodes(const Tree& tree, const Floats& chances, int64_t b, int64_t k) {
  std::vector<float> worths(tree.rows(), -kInf);
  worths[0] = kInf;
  std::vector<Ranked> nodes;
  nodes.reserve(tree.rows());
  for (int32_t j = 1; j < tree.rows(); ++j) {
    const float chance = chances(b, j - 1);
    if (tree[j].depth < 0 || tree[j].token > INT32_MAX || !(chance > -kInf)) continue;
    worths[j] = std::min(chance, worths[tree[j].parent]);
    if (worths[j] > -kInf) nodes.push_back({worths[j], j - 1});
  }
  if (k < static_cast<int64_t>(nodes.size())) {
    std::nth_element(nodes.begin(), nodes.begin() + k, nodes.end());
    nodes.resize(k);
  }
  std::sort(nodes.begin(), nodes.end());
  return nodes;
}

SPECOPS_KERNEL(select_drafts) {
  const Drafts trees(args);
  const Ints drafts = args.ints("drafts"), parents = args.ints("parents");
  const Floats chances = args.floats("chances");
  const int64_t batch = drafts.shape[0], width = drafts.shape[1], k = args.integer("k");
  const int64_t budget = args.ints("budget") ? args.ints("budget").count(0) : INT64_MAX;
  std::vector<std::vector<Ranked>> best(batch);
  // Ranking a node takes about as long as streaming 64 bytes.
  parallel_for(batch, batch * width * 64, args.threads, [&](int64_t b) {
    best[b] = best_nodes(trees.tree(b, {0, width + 1}), chances, b, k);
  });
  if (args.check_only) return;

  // By their places in the outputs, which order ties. Those that the budget covers go to the front.
  std::vector<Ranked> all;
  for (int64_t b = 0; b < batch; ++b) {
    int32_t place = static_cast<int32_t>(b * k);
    for (const Ranked& node : best[b]) all.push_back({node.worth, place++});
  }
  if (budget < static_cast<int64_t>(all.size())) {
    std::nth_element(all.begin(), all.begin() + budget, all.end());
    all.resize(budget);
  }
  int32_t* sources = args.filled("sources", -1);
  for (const Ranked& node : all) sources[node.index] = best[node.index / k][node.index % k].index;

  int32_t *kept_drafts = args.filled("kept_drafts", -1), *kept_parents = args.filled("kept_parents", -1);
  std::vector<int32_t> place_of_row(width + 1, -1);
  for (int64_t b = 0; b < batch; ++b) {
    for (int32_t place = 0; place < k && sources[b * k + place] >= 0; ++place) {
      const int32_t node = sources[b * k + place];
      place_of_row[node + 1] = place;
      kept_drafts[b * k + place] = static_cast<int32_t>(drafts(b, node));
      kept_parents[b * k + place] = place_of_row[parents(b, node) + 1];
    }
  }
}

}  // namespace specops
