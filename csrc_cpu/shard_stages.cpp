// The stages of the sharded step. torch_specops/ops/shard_stages.py describes them.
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

SPECOPS_KERNEL(weigh_above) {
  const Floats logits = args.floats("logits"), bounds = args.floats("bounds");
  const Floats top = args.floats("top"), temperature = args.floats("temperature");
  if (args.check_only) return;

  float* weights = args.filled("weights", 0.f);
  const int64_t count = bounds.shape[1];
  parallel_for(logits.shape[0], bytes_in_rows(logits, logits.shape[0]), args.threads, [&](int64_t r) {
    std::vector<float> own(count);
    for (int64_t i = 0; i < count; ++i) own[i] = bounds(r, i);
    const float least = *std::min_element(own.begin(), own.end());
    if (least == kInf) return;
    const BlockStats stats(Row(logits, r));
    const Scale scale(top(r), temperature(r));
    const bool counts = temperature(r) == 0;
    std::vector<double> sums(count);
    for (int64_t block = 0; block < stats.row.blocks(); ++block) {
      if (!(stats.block_max[block] > least)) continue;
      Block values, measures;
      F32 total{}, negated_lowest = splat(-kInf);
      stats.row.for_each_group<4>(block, [&](int at, F32(&group)[4]) {
        for (int v = 0; v < 4; ++v) {
          store(values.values + at + v * kLanes, group[v]);
          negated_lowest = larger(negated_lowest, group[v] > -kInf ? -group[v] : group[v]);
          if (counts) group[v] = group[v] > -kInf ? splat(1.f) : F32{};
        }
        if (!counts) scale.weigh(group);
        for (int v = 0; v < 4; ++v) store(measures.values + at + v * kLanes, group[v]), total += group[v];
      });
      // Most bounds lie below all of a block's logits, or above them.
      const float lowest = -largest<float>(negated_lowest), whole = sum(total);
      for (int64_t i = 0; i < count; ++i) {
        if (own[i] < lowest) sums[i] += whole;
        if (own[i] < lowest || own[i] >= stats.block_max[block]) continue;
        F32 part{};
        for (int at = 0; at < kBlock; at += kLanes) {
          part += load<F32>(values.values + at) > own[i] ? load<F32>(measures.values + at) : F32{};
        }
        sums[i] += sum(part);
      }
    }
    std::copy(sums.begin(), sums.end(), weights + r * count);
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
