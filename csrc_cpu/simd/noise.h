// Threefry-2x32 with 20 rounds, and the two-level Gumbel-max sampling that is built on it.
#pragma once

#include "block_stats.h"

SPECOPS_BEGIN_SIMD
// A draw also uses the stream after its own.
enum Stream : uint32_t { kPlainDraw = 0, kAcceptance = 2, kRecoveryDraw = 3, kDrafterDraw = 5 };

class Noise {
 public:
  Noise(int64_t seed, int64_t position) : position_(static_cast<uint32_t>(position)) {
    keys_[0] = static_cast<uint32_t>(seed);
    keys_[1] = static_cast<uint32_t>(static_cast<uint64_t>(seed) >> 32);
    keys_[2] = keys_[0] ^ keys_[1] ^ 0x1BD11BDA;
  }

  U32 bits(uint32_t stream, U32 indices) const {
    constexpr int kRotations[8] = {13, 15, 26, 6, 17, 29, 16, 24};
    U32 a = splat(position_ + keys_[0]);
    U32 b = indices + ((stream << 24) + keys_[1]);
#pragma GCC unroll 20
    for (uint32_t round = 0; round < 20; ++round) {
      a += b;
      b = (b << kRotations[round % 8] | b >> (32 - kRotations[round % 8])) ^ a;
      if (round % 4 == 3) {
        const uint32_t injection = round / 4 + 1;
        a += keys_[injection % 3];
        b += keys_[(injection + 1) % 3] + injection;
      }
    }
    return a;
  }

  F32 uniform(uint32_t stream, U32 indices) const {
    return (__builtin_convertvector((I32)(bits(stream, indices) >> 9), F32) + 0.5f) * 0x1p-23f;
  }

  // For the indices from `first` on.
  F32 uniform(uint32_t stream, int64_t first) const {
    return uniform(stream, lane_numbers<uint32_t>() + static_cast<uint32_t>(first));
  }

  template <class Indices>
  F32 gumbel(uint32_t stream, Indices indices) const {
    return -log(-log(uniform(stream, indices)));
  }

  // Adds the Gumbel noise of the indices from `first` on to `scores`, which has room for whole vectors, and returns
  // the position of the first largest.
  int64_t gumbel_max(uint32_t stream, int64_t first, float* scores, int64_t count) const {
    F32 best = splat(-kInf);
    for (int64_t i = 0; i < count; i += kLanes) {
      F32 score = load<F32>(scores + i);
      if (!lane_bits(score > -kInf)) continue;
      score += gumbel(stream, first + i);
      store(scores + i, score);
      best = larger(best, score);
    }
    const float winner = largest<float>(best);
    int64_t i = 0;
    while (!lane_bits(load<F32>(scores + i) == winner)) i += kLanes;
    return i + __builtin_ctz(lane_bits(load<F32>(scores + i) == winner));
  }

 private:
  uint32_t keys_[3], position_;
};

// The first level of a draw among the logits from `floor` up. The row's blocks are numbered from `origin`. It calls
// enter(block, score), which returns the score that a further block needs, for all that may reach it.
template <class Enter>
void score_blocks(const BlockStats& stats, const Scale scale, const Noise& noise, uint32_t stream, int64_t origin,
                  const float floor, Enter enter) {
  const Row& row = stats.row;
  // A block's logsumexp is its largest x plus at most log 256, so few blocks can win and need exponentials.
  constexpr float kMostGain = 5.55f;
  std::vector<float> least(stats.block_max.size());
  for (int64_t i = 0; i < row.blocks(); i += kLanes) store(&least[i], scale(load<F32>(&stats.block_max[i])));
  const auto exact = [&](int64_t block) {
    Scale own = scale;
    own.top = stats.block_max[block];
    return least[block] + std::log(row.mass(block, own, floor));
  };
  const int64_t favourite = noise.gumbel_max(stream, origin, least.data(), row.blocks());
  float bar = enter(favourite, exact(favourite));
  for (int64_t i = 0; i < row.blocks(); i += kLanes) {
    for (uint32_t bits = lane_bits(load<F32>(&least[i]) + kMostGain > bar); bits; bits &= bits - 1) {
      const int64_t block = i + __builtin_ctz(bits);
      if (block != favourite) bar = enter(block, exact(block));
    }
  }
}

inline int64_t draw_block(const BlockStats& stats, const Scale scale, const Noise& noise, uint32_t stream,
                          int64_t origin = 0, const float floor = -kInf) {
  float best = -kInf;
  int64_t winner = INT64_MAX;
  score_blocks(stats, scale, noise, stream, origin, floor, [&](int64_t block, float score) {
    if (score > best || (score == best && block < winner)) best = score, winner = block;
    return best;
  });
  return winner;
}

// The second level: leaves the scores of a block's tokens in `scores`, and returns the winner's place.
inline int64_t score_tokens(const Row& row, int64_t block, const Scale scale, const Noise& noise, uint32_t stream,
                            Block& scores, int64_t origin = 0, const float floor = -kInf) {
  row.for_each_vector(block, [&](int i, F32 logits) {
    store(scores.values + i, logits >= floor ? scale(logits) : splat(-kInf));
  });
  return noise.gumbel_max(stream + 1, (origin + block) * kBlock, scores.values, kBlock);
}

// A token drawn from softmax(scale(row)).
inline int64_t draw(const BlockStats& stats, const Scale scale, const Noise& noise, uint32_t stream) {
  const int64_t winner = draw_block(stats, scale, noise, stream);
  Block scores;
  return winner * kBlock + score_tokens(stats.row, winner, scale, noise, stream, scores);
}

// The token that `draw` gives whichever of the logits below `sure` are filtered out, or -1 if that matters.
inline int64_t draw_if_sure(const BlockStats& stats, const Scale scale, const Noise& noise, const float sure) {
  constexpr float kPastRounding = 1e-3f;
  // The winner's score with all of its block, and with only what is sure; and the best that another block can have.
  float most = -kInf, least = -kInf, rival = -kInf;
  int64_t winner = 0;
  score_blocks(stats, scale, noise, kPlainDraw, 0, -kInf, [&](int64_t block, float score) {
    rival = std::max(rival, std::min(score, most));
    if (score > most) {
      const float share = stats.row.mass(block, scale, sure) / stats.row.mass(block, scale);
      winner = block, most = score, least = share > 0 ? score + std::log(share) - kPastRounding : -kInf;
    }
    return std::max(least, rival);
  });
  if (!(least > rival)) return -1;
  Block scores;
  const int64_t token = winner * kBlock + score_tokens(stats.row, winner, scale, noise, kPlainDraw, scores);
  return stats.row.get(token) >= sure ? token : -1;
}
SPECOPS_END_SIMD
