// The two products of attention for a warp's 16 queries, by mma.sync. Keys and values lie in shared memory as
// panels: swizzled rows of 128 bytes, one for each key.
#pragma once

#include "backends/cuda/kernels/attention_softmax.cuh"
#include "backends/cuda/kernels/mma.cuh"

namespace kiln::device {

/// What follows from the settings. The warps of a block stand kQueryWarps by kKeyGroups, and each takes kKeys
/// keys of a tile. kDepth and kValueWidth are the head sizes, rounded up to 16.
template <class Config>
struct AttentionTiling : Config {
  using Element = typename Config::Element;
  static constexpr int kThreads = Config::kQueryWarps * Config::kKeyGroups * kWarpSize;
  static constexpr int kRows = 16 * Config::kQueryWarps;
  static constexpr int kTileKeys = Config::kKeys * Config::kKeyGroups;
  static constexpr int kPanelBytes = kTileKeys * 128;
  static constexpr int kSlices = Config::kDepth * sizeof(Element) / 32;
  static constexpr int kKeyBytes = ceil_div<int>(Config::kDepth * sizeof(Element), 128) * kPanelBytes;
  static constexpr int kStageBytes =
      kKeyBytes + ceil_div<int>(Config::kValueWidth * sizeof(Element), 128) * kPanelBytes;

  using Queries = u32[kSlices][4];
  using Scores = float[Config::kKeys / 2];
  using Outputs = float[Config::kValueWidth / 2];

  /// The place of a byte of a key's row, from the start of a tile or of any eighth row.
  static KILN_INLINE u32 place(int key, int byte) {
    return byte / 128 * kPanelBytes + swizzled<128>(key * 128 + byte % 128);
  }
};

template <class T>
struct WarpProducts {
  using Element = typename T::Element;

  static KILN_INLINE void score(typename T::Scores& scores, const typename T::Queries& queries, u32 keys) {
    const LanePlace lane = LanePlace::right(threadIdx.x % kWarpSize);
    KILN_UNROLL
    for (float& score : scores) score = 0;
    KILN_UNROLL
    for (int slice = 0; slice < T::kSlices; ++slice) {
      KILN_UNROLL
      for (int key = 0; key < T::kKeys; key += 16) {
        u32 b[4];
        load_matrices(b, keys + key * 128 + slice / 4 * T::kPanelBytes +
                             T::place(lane.row, slice % 4 * 32 + lane.byte));
        round_operand<Element>(b);
        multiply_add<Element>(scores + key / 2, queries[slice], b[0], b[1]);
        multiply_add<Element>(scores + key / 2 + 4, queries[slice], b[2], b[3]);
      }
    }
  }

  static KILN_INLINE void mix(typename T::Outputs& outputs, const typename T::Scores& weights, u32 values)
    requires kIsHalf<Element>
  {
    const LanePlace lane = LanePlace::left(threadIdx.x % kWarpSize);
    KILN_UNROLL
    for (int key = 0; key < T::kKeys; key += 16) {
      u32 a[4];
      pack_weights<Element>(a, weights + key / 2);
      KILN_UNROLL
      for (int column = 0; column < T::kValueWidth; column += 16) {
        u32 b[4];
        load_matrices_transposed(b, values + key * 128 + column / 64 * T::kPanelBytes +
                                        T::place(lane.row, column % 64 * 2 + lane.byte));
        multiply_add<Element>(outputs + column / 2, a, b[0], b[1]);
        multiply_add<Element>(outputs + column / 2 + 4, a, b[2], b[3]);
      }
    }
  }

  /// A TF32 product wants k = t and t + 4 in lane t of a quad, which has keys 2t and 2t + 1. The order of
  /// keys does not matter, so values are read in that order too.
  static KILN_INLINE void mix(typename T::Outputs& outputs, const typename T::Scores& weights, u32 values)
    requires kSame<Element, float>
  {
    const int own_key = threadIdx.x % 4 * 2;
    const int own_byte = threadIdx.x % kWarpSize / 4 * 4;
    KILN_UNROLL
    for (int key = 0; key < T::kKeys; key += 8) {
      const float* w = weights + key / 2;
      const u32 a[4] = {round_to_tf32(w[0]), round_to_tf32(w[2]), round_to_tf32(w[1]), round_to_tf32(w[3])};
      KILN_UNROLL
      for (int column = 0; column < T::kValueWidth; column += 8) {
        const auto value = [&](int next) {
          return round_to_tf32(load_shared<float>(values + key * 128 + column / 32 * T::kPanelBytes +
                                                  T::place(own_key + next, column % 32 * 4 + own_byte)));
        };
        multiply_add<float>(outputs + column / 2, a, value(0), value(1));
      }
    }
  }
};

}  // namespace kiln::device
