// The stages of the sharded step. torch_specops/ops/shard_stages.py describes them.
#include <sys/mman.h>

#include <memory>
#include <numeric>

#include "core/dispatch.h"
#include "core/finish_step.h"
#include "processors/editor.h"
#include "simd/noise.h"

SPECOPS_BEGIN_SIMD
// The 256 logits from `first` on, which may lie before the row. Those outside it are -inf.
inline char* block_from(const Row& row, int64_t first, Block& spare) {
  if (first >= 0) return row.part(first, std::min<int64_t>(kBlock, row.size - first)).raw(0, spare);
  const Row padded(spare, row.dtype);
  for (int64_t i = 0; i < kBlock; ++i) padded.set(i, row.has(first + i) ? row.get(first + i) : -kInf);
  return padded.contiguous(1);
}

// A row of the output `rows`.
struct RowInfo {
  int32_t param_slot = -1, position = 0, num_generated = 0;
};

SPECOPS_KERNEL(edit_shard) {
  const Floats logits = args.floats("logits"), edited = args.floats("edited");
  const int64_t start = args.integer("vocab_start"), vocab = args.integer("vocab_size");
  const Requests requests(args, logits, args.ints("seeds"));
  const Context context(args, requests);
  const LogitsProcessors processors(args, requests, context, vocab);
  if (args.check_only) return;

#ifdef MADV_HUGEPAGE
  // A large copy is fresh memory in every step, and faults on small pages would cost more than filling it.
  constexpr size_t kHugePage = 2 << 20;
  void* copy = edited.address(0);
  size_t size = bytes_in_rows(edited, edited.shape[0]);
  if (size >= 16 * kHugePage && std::align(kHugePage, 0, copy, size)) madvise(copy, size, MADV_HUGEPAGE);
#endif
  RowInfo* described = args.output<RowInfo>("rows");
  std::fill_n(described, logits.shape[0], RowInfo{});
  const int64_t blocks = edited.shape[1] / kBlock;
  const int64_t bytes = bytes_in_rows(logits, requests.used());
  requests.for_each_in_parallel(bytes, args.threads, [&](int64_t b, int64_t p, Span rows) {
    const Tree tree = context.drafts.tree(b, rows);
    RequestEditor editor(processors, context, b, p, tree, vocab);
    for (int64_t j = 0, r = rows.first; j < rows.count; ++j, ++r) {
      if (tree[j].depth < 0) continue;
      const int64_t position = context.lengths(context.slot(b)) + tree[j].depth;
      described[r].param_slot = static_cast<int32_t>(p);
      described[r].position = static_cast<int32_t>(position);
      described[r].num_generated = static_cast<int32_t>(position - context.prompt_lengths(context.slot(b)));
      editor.move_to(j);
      for (int64_t block = 0; block < blocks; ++block) {
        Block spare;
        char* raw = block_from(Row(logits, r), block * kBlock - start % kBlock, spare);
        if (edited.dtype == DType::f32) {
          widen(editor.edit({raw, logits.dtype}, start / kBlock + block, spare), edited.address(r, block * kBlock));
        } else {
          std::copy_n(raw, kBlock * edited.steps[1], edited.address(r, block * kBlock));
        }
      }
    }
  });
  for (int64_t r = 0; r < logits.shape[0]; ++r) {
    if (described[r].param_slot < 0) ban_all(Row(edited, r));
  }
}

// For each of the distinct bounds in `sorted`, which end in +inf.
inline std::vector<double> sums_above(const BlockStats& stats, const std::vector<float>& sorted, float top,
                                      const float temperature) {
  const Scale scale(top, temperature);
  const float least = sorted[0], second = sorted[1];
  std::vector<double> sums(sorted.size());
  for (int64_t block = 0; block < stats.row.blocks(); ++block) {
    if (!(stats.block_max[block] > least)) continue;
    // Most logits lie below the second bound. Only the others need a search.
    F32 lowest_bin{};
    float values[kBlock + kLanes], measures[kBlock + kLanes];
    int found = 0;
    stats.row.for_each_group<4>(block, [&](int, F32(&group)[4]) {
      const F32 most = larger(larger(group[0], group[1]), larger(group[2], group[3]));
      if (!lane_bits(most > least)) return;
      F32 own[] = {group[0], group[1], group[2], group[3]};
      temperature == 0 ? std::fill(own, own + 4, splat(1.f)) : scale.weigh(own);
      for (int v = 0; v < 4; ++v) lowest_bin += (group[v] > least) & (group[v] <= second) ? own[v] : F32{};
      for (int v = 0; v < 4 && lane_bits(most > second); ++v) {
        store_selected(measures + found, own[v], lane_bits(group[v] > second));
        found += store_selected(values + found, group[v], lane_bits(group[v] > second));
      }
    });
    sums[0] += sum(lowest_bin);
    // All bisect in step, so that none waits for its own last comparison.
    int bins[kBlock];
    std::fill_n(bins, found, 1);
    for (int size = sorted.size() - 2, half; (half = size / 2) > 0; size -= half) {
      for (int i = 0; i < found; ++i) bins[i] += sorted[bins[i] + half] < values[i] ? half : 0;
    }
    for (int i = 0; i < found; ++i) sums[bins[i]] += measures[i];
  }
  std::partial_sum(sums.rbegin(), sums.rend(), sums.rbegin());
  return sums;
}

SPECOPS_KERNEL(weigh_above) {
  const Floats logits = args.floats("logits"), bounds = args.floats("bounds");
  const Floats top = args.floats("top"), temperature = args.floats("temperature");
  if (args.check_only) return;

  float* weights = args.filled("weights", 0.f);
  const int64_t count = bounds.shape[1];
  parallel_for(logits.shape[0], bytes_in_rows(logits, logits.shape[0]), args.threads, [&](int64_t r) {
    std::vector<float> sorted{kInf};
    for (int64_t i = 0; i < count; ++i) {
      if (bounds(r, i) < kInf) sorted.push_back(bounds(r, i));
    }
    if (sorted.size() == 1) return;
    std::sort(sorted.begin(), sorted.end());
    sorted.erase(std::unique(sorted.begin(), sorted.end()), sorted.end());
    const std::vector<double> sums = sums_above(BlockStats(Row(logits, r)), sorted, top(r), temperature(r));
    for (int64_t i = 0; i < count; ++i) {
      if (!(bounds(r, i) < kInf)) continue;
      weights[r * count + i] = sums[std::lower_bound(sorted.begin(), sorted.end(), bounds(r, i)) - sorted.begin()];
    }
  });
}

// The token that one piece of a shard would draw, and what the ranks need to choose among the pieces.
struct ShardCandidate {
  float top = -kInf, log_mass = 0, noise = 0, score = 0, token = 0;
};

// For a piece whose blocks are numbered from `origin`.
inline ShardCandidate candidate_of(const Row& piece, int64_t origin, const float lowest, float temperature,
                                   const Noise& noise) {
  const BlockStats whole(piece);
  if (whole.status() == kNotFinite) return {kInf};
  if (whole.status() == kAllBanned || whole.top < lowest) return {};
  if (temperature < kGreedyBelow) return {whole.top, 0, 0, 0, static_cast<float>(origin * kBlock + whole.argmax())};
  const Scale scale(whole.top, temperature);
  const int64_t block = draw_block(BlockStats(whole, piece, lowest), scale, noise, kPlainDraw, origin, lowest);
  Block x;
  const int64_t first = (origin + block) * kBlock;
  const int64_t place = score_tokens(piece, block, scale, noise, kPlainDraw, x, origin, lowest);
  const float log_mass = std::log(piece.mass(block, scale, lowest));
  return {whole.top, log_mass, noise.gumbel(kPlainDraw, origin + block)[0], x.values[place], float(first + place)};
}

SPECOPS_KERNEL(draw_bids) {
  const Floats logits = args.floats("logits"), lowest = args.floats("lowest"), temperature = args.floats("temperature");
  const Ints seeds = args.ints("seeds"), positions = args.ints("positions");
  if (args.check_only) return;

  ShardCandidate* candidates = args.output<ShardCandidate>("bids");
  const int64_t origin = args.integer("first_block"), blocks = logits.shape[1] / kBlock;
  const int64_t borders[] = {0, 1, std::max<int64_t>(blocks - 1, 1), blocks};
  parallel_for(logits.shape[0], bytes_in_rows(logits, logits.shape[0]), args.threads, [&](int64_t r) {
    for (int piece = 0; piece < 3; ++piece) {
      const Row part = Row(logits, r).part(borders[piece] * kBlock, (borders[piece + 1] - borders[piece]) * kBlock);
      const Noise noise(seeds(r), positions(r));
      candidates[3 * r + piece] = candidate_of(part, origin + borders[piece], lowest(r), temperature(r), noise);
    }
  });
}

SPECOPS_KERNEL(finish_shards_) {
  constexpr int kToken = 0, kStatus = 1;  // The columns of `verdicts`.
  const Ints verdicts = args.ints("verdicts"), num_acceptable = args.ints("num_acceptable");
  const Requests requests(args, verdicts, args.ints("max_tokens"));
  const Context context(args, requests);
  requests.for_each([&](int64_t b, int64_t) { num_acceptable.count_or_all(b, INT64_MAX); });
  finish_step(args, requests, context, 0, [&](int64_t b, int64_t, Span rows, const Tree& tree, auto walk) {
    walk([&](int64_t j, int64_t) -> RowResult {
      const bool goes_on = tree[j].depth < num_acceptable.value_or(b, INT32_MAX);
      return {verdicts(rows.first + j, kToken), goes_on, static_cast<Status>(verdicts(rows.first + j, kStatus))};
    });
  });
}

SPECOPS_END_SIMD
