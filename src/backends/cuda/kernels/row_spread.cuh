// The variance of each row of a product's left operand, gathered while the operand goes by. With centered
// weights, dividing the sums by the spread gives the product of the normalised rows.
#pragma once

#include "backends/cuda/kernels/fast_math.cuh"
#include "backends/cuda/kernels/mma.cuh"

namespace kiln::device {

/// The factor that normalises a row.
template <bool kCentered>
KILN_INLINE float normalizing_factor(float sum, float squares, int length, float epsilon) {
  const float share = fast::reciprocal(float(length));
  const float mean = kCentered ? sum * share : 0;
  return fast::rsqrt(fmaxf(squares * share - mean * mean, 0) + epsilon);
}

/// A lane's sums by row block and position, times the factors of their rows if T::kNormalized.
template <class T, class Sums>
struct ScaledSums {
  const Sums& sums;
  float factors[T::kRowBlocks][2];

  KILN_INLINE typename T::Sum operator()(int block, int i) const {
    if constexpr (T::kNormalized) return sums[block][i] * factors[block][i / 2 % 2];
    return sums[block][i];
  }
};

/// For warps that do nothing else, with four threads to each row of 128 bytes.
template <class T>
class StageSpreads {
  static constexpr int kRounds = ceil_div(T::kRows, 64);
  static constexpr int kWidth = 16 / sizeof(typename T::Element);

 public:
  static constexpr int kThreads = 256;

  KILN_INLINE explicit StageSpreads(int thread) : thread_(thread) {}

  /// The order within a row does not matter, so the swizzle does not either.
  KILN_INLINE void add(u32 rows) {
    Vector<typename T::Element, kWidth> pieces[kRounds][2];
    KILN_UNROLL
    for (int i = 0; i < 2 * kRounds; ++i) {
      const int piece = i % 2 ^ thread_ / 4 % 2;  // spreads the lanes over the banks
      pieces[i / 2][i % 2] = load_shared<Vector<typename T::Element, kWidth>>(
          rows + (i / 2 * kThreads + thread_) * 32 + piece * 16);
    }
    KILN_UNROLL
    for (int i = 0; i < 2 * kRounds * kWidth; ++i) {
      const int round = i / (2 * kWidth);
      const float value = widen(pieces[round][i % 2][i / 2 % kWidth]);
      sums_[round][i % 2] += value;
      squares_[round][i % 2] += value * value;
    }
  }

  /// Writes a float for each row.
  KILN_INLINE void store_factors(u32 to, int length, float epsilon) const {
    KILN_UNROLL
    for (int i = 0; i < kRounds; ++i) {
      const float factor = normalizing_factor<T::kCentered>(
          sum_over_lanes<4>(sums_[i][0] + sums_[i][1]), sum_over_lanes<4>(squares_[i][0] + squares_[i][1]),
          length, epsilon);
      if (thread_ % 4 == 0) store_shared(to + (64 * i + thread_ / 4) * 4, factor);
    }
  }

 private:
  int thread_;
  float sums_[kRounds][2] = {}, squares_[kRounds][2] = {};
};

/// For a warp that multiplies the rows with mma.sync. Does nothing unless T::kNormalized.
///
/// Tensor cores do the adding. Eight rows x above eight rows of ones, times x', give the sums of squares on
/// the diagonal of the upper half, and the sums in the lower.
template <class T>
class TileSpreads {
  using Element = typename T::Element;

 public:
  /// Takes 32 bytes of each of 16 rows, as load_matrices gives them.
  KILN_INLINE void add(int row_block, const u32 (&matrices)[4]) {
    constexpr u32 kOnes = kSame<Element, f16> ? 0x3c003c00 : kSame<Element, bf16> ? 0x3f803f80 : 0x3f800000;
    KILN_UNROLL
    for (int half = 0; half < 2; ++half) {
      const u32 above_ones[4] = {matrices[half], kOnes, matrices[half + 2], kOnes};
      if constexpr (T::kNormalized)
        multiply_add<Element>(products_[row_block][half], above_ones, matrices[half], matrices[half + 2]);
    }
  }

  template <class Sums>
  KILN_INLINE ScaledSums<T, Sums> normalize(const Sums& sums, int length, float epsilon) {
    ScaledSums<T, Sums> normalized{sums};
    KILN_UNROLL
    for (int i = 0; T::kNormalized && i < 2 * T::kRowBlocks; ++i) {
      const int row = threadIdx.x % kWarpSize / 4;
      const float (&own)[4] = products_[i / 2][i % 2];
      const float factor = normalizing_factor<T::kCentered>(row % 2 ? own[3] : own[2],
                                                            row % 2 ? own[1] : own[0], length, epsilon);
      normalized.factors[i / 2][i % 2] = __shfl_sync(kAllLanes, factor, 4 * row + row / 2);
    }
    return normalized;
  }

 private:
  float products_[T::kRowBlocks][2][4] = {};
};

}  // namespace kiln::device
