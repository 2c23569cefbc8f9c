// The running softmax of attention, on scores that lie in a warp's registers as tensor cores leave them: each
// lane has pairs of keys, eight apart, of two rows.
#pragma once

#include "backends/cuda/kernels/program.cuh"

namespace kiln::device {

struct QueryPlace {
  int batch, head, query;
};

/// The softmax of one of a lane's two rows, as far as it has got.
template <class T>
struct RunningSoftmax {
  float peak = minus_infinity();
  float total = 0;  ///< of this lane's keys

  /// Turns a difference of scores into a power of two. Without a bias, scores are left unscaled.
  static KILN_INLINE float unit(float scale) { return T::kHasBias ? fast::kLog2e : scale * fast::kLog2e; }
  /// While every key is masked, any finite level gives weights of 0.
  static KILN_INLINE float level(float peak) { return peak == minus_infinity() ? 0 : peak; }
  /// What turns outputs into results, given the total of the whole row.
  static KILN_INLINE float share(float total) {
    return T::kZeroMaskedRows && total == 0 ? 0 : fast::reciprocal(total);
  }

  /// Replaces the row's scores by weights, and brings its outputs to their level.
  template <int kScores, int kOutputs>
  KILN_INLINE void add(float (&scores)[kScores], float (&outputs)[kOutputs], int half, float scale) {
    const float old_peak = peak;
    KILN_UNROLL
    for (int i = 2 * half; i < kScores; i += 4) peak = fmaxf(peak, fmaxf(scores[i], scores[i + 1]));
    peak = fmaxf(peak, __shfl_xor_sync(kAllLanes, peak, 1));
    peak = fmaxf(peak, __shfl_xor_sync(kAllLanes, peak, 2));
    const float base = level(peak);
    const float shrink = fast::exp2((old_peak - base) * unit(scale));
    total *= shrink;
    KILN_UNROLL
    for (int i = 0; i < kScores / 2; ++i) {
      float& score = scores[i / 2 * 4 + 2 * half + i % 2];
      // A mask may be so large that only its distance from the peak can be scaled.
      score = fast::exp2(T::kHasBias ? (score - base) * unit(scale)
                                     : fmaf(score, unit(scale), -base * unit(scale)));
      total += score;
    }
    KILN_UNROLL
    for (int i = 0; i < kOutputs / 2; ++i) outputs[i / 2 * 4 + 2 * half + i % 2] *= shrink;
  }
};

/// The bias of a lane's scores for kKeys keys, of which some may lie past the end unless kWhole.
template <class Bias, int kKeys, bool kWhole>
class LoadedBias {
  static constexpr int kWidth = Bias::kWidth;  ///< 1 or 2

 public:
  KILN_INLINE LoadedBias(const typename Bias::Args& args, const QueryPlace (&rows)[2], int first_key,
                         int keys)
      : args_(args), rows_(rows), first_key_(first_key), last_key_((keys - 1) & -kWidth) {
    KILN_UNROLL
    for (int i = 0; i < kKeys / 2; i += kWidth) {
      const auto [batch, head, query] = rows_[i / 2 % 2];
      loaded_[i / kWidth] = Bias::fetch(args_, batch, head, query, key(i));
    }
  }

  KILN_INLINE void apply(float* scores, float scale) const {
    KILN_UNROLL
    for (int i = 0; i < kKeys / 2; i += kWidth) {
      const auto [batch, head, query] = rows_[i / 2 % 2];
      typename Bias::Value bias[kWidth];
      Bias::value(args_, loaded_[i / kWidth], batch, head, query, key(i), bias);
      KILN_UNROLL
      for (int j = 0; j < kWidth; ++j) scores[i + j] = fmaf(scores[i + j], scale, float(bias[j]));
    }
  }

 private:
  KILN_INLINE int key(int score) const {
    const int key = first_key_ + score / 4 * 8 + score % 2;
    return kWhole ? key : least(key, last_key_);
  }

  const typename Bias::Args& args_;
  const QueryPlace (&rows_)[2];
  int first_key_, last_key_;
  typename Bias::Loaded loaded_[kKeys / 2 / kWidth];
};

struct NoBias {
  KILN_INLINE void apply(float* /*scores*/, float /*scale*/) const {}
};

/// Masks the keys from `remaining` on, counted from the lane's first.
template <int kScores>
KILN_INLINE void mask_missing_keys(float (&scores)[kScores], int remaining) {
  KILN_UNROLL
  for (int i = 0; i < kScores; ++i) {
    if (i / 4 * 8 + i % 2 >= remaining) scores[i] = minus_infinity();
  }
}

/// The weights of 16 keys as a left operand, whose layout that of the scores happens to be.
template <class Element>
KILN_INLINE void pack_weights(u32 (&operand)[4], const float* weights) {
  KILN_UNROLL
  for (int i = 0; i < 4; ++i) operand[i] = pack_pair<Element>(weights[2 * i], weights[2 * i + 1]);
}

}  // namespace kiln::device
