// The two products of attention for a warp's 16 queries, by mma.sync or, with the three warps beside it, by
// wgmma. Keys and values lie in shared memory as panels: swizzled rows of 128 bytes, one for each key.
#pragma once

#include "backends/cuda/kernels/async_copy.cuh"
#include "backends/cuda/kernels/mma.cuh"
#include "backends/cuda/kernels/wgmma.cuh"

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
  static constexpr int kSlices = Config::kDepth * sizeof(Element) / kProductDepthBytes;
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

  /// The weights of 16 keys as a left operand, whose layout that of the scores happens to be.
  static KILN_INLINE void pack_weights(u32 (&operand)[4], const Scores& weights, int first_key) {
    KILN_UNROLL
    for (int i = 0; i < 4; ++i) {
      operand[i] = pack_pair<Element>(weights[first_key / 2 + 2 * i], weights[first_key / 2 + 2 * i + 1]);
    }
  }
};

template <class T>
struct WarpProducts {
  using Element = typename T::Element;

  static KILN_INLINE void before_barrier() {}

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
      T::pack_weights(a, weights, key);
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

template <class T>
struct WarpgroupProducts {
  using Element = typename T::Element;

  static KILN_INLINE void before_barrier() { publish_to_async(); }

  static KILN_INLINE void score(typename T::Scores& scores, const typename T::Queries& queries, u32 keys) {
    const auto tile = TileDescriptor::at<128>(keys);
    begin_products();
    KILN_UNROLL
    for (int slice = 0; slice < T::kSlices; ++slice) {
      multiply<Element>(scores, queries[slice], tile + (slice / 4 * T::kPanelBytes + slice % 4 * 32),
                        slice > 0);
    }
    commit_products();
    wait_for_products<0>();
    pin(scores);
  }

  static KILN_INLINE void mix(typename T::Outputs& outputs, const typename T::Scores& weights, u32 values) {
    const auto tile = TileDescriptor::at<128>(values, 1024, T::kPanelBytes);
    u32 a[T::kKeys / 16][4];
    KILN_UNROLL
    for (int i = 0; i < T::kKeys / 16; ++i) {
      T::pack_weights(a[i], weights, 16 * i);
      KILN_UNROLL
      for (u32& word : a[i]) asm volatile("" : "+r"(word));  // ready before the first product starts
    }
    pin(outputs);
    begin_products();
    KILN_UNROLL
    for (int i = 0; i < T::kKeys / 16; ++i) multiply<Element, true>(outputs, a[i], tile + i * 16 * 128, true);
    commit_products();
    wait_for_products<0>();
    pin(outputs);
  }
};

}  // namespace kiln::device
