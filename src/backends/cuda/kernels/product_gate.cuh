#pragma once

#include "backends/cuda/kernels/piece_copy.cuh"
#include "backends/cuda/kernels/product_tiles.cuh"

namespace kiln::device {

/// A factor for each k of the left operand, for a block's steps. It lies in shared memory.
template <class T>
struct Gate {
  using Element = typename T::Element;
  u32 memory;

  /// By the first `threads` threads of the block.
  KILN_INLINE void start(const StridedMatrices& gates, const ProductShape& shape, int batch, StepRange steps,
                         int threads) const {
    constexpr int kElementBytes = sizeof(Element);
    for (int byte = threadIdx.x * kPieceBytes; byte < steps.count * T::kRowBytes;
         byte += threads * kPieceBytes) {
      const int k = steps.first * T::kStepDepth + byte / kElementBytes;
      PieceCopy copy;
      copy.start(memory + byte, gates.matrix<Element>(batch, shape) + k,
                 least(greatest((shape.depth - k) * kElementBytes, 0), kPieceBytes));
      copy.land();
    }
  }

  KILN_INLINE void apply(u32 (&matrices)[4], int step, int byte) const {
    KILN_UNROLL
    for (int i = 0; i < 4; ++i) {
      const u32 factors =
          load_shared<u32>(memory + step * T::kRowBytes + byte + i / 2 * 16 + threadIdx.x % 4 * 4);
      if constexpr (kIsHalf<Element>) {
        matrices[i] = multiply_pairs<Element>(matrices[i], factors);
      } else {
        matrices[i] = bit_cast<u32>(bit_cast<float>(matrices[i]) * bit_cast<float>(factors));
      }
    }
  }
};

}  // namespace kiln::device
