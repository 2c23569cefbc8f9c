#pragma once

#include "backends/cuda/kernels/piece_copy.cuh"
#include "backends/cuda/kernels/product_tiles.cuh"

namespace kiln::device {

struct Gates {
  StridedMatrices factors;
  FaultWord fault;
};

/// Nonzero if either f16 of the word is infinite.
KILN_INLINE u32 infinite_halves(u32 pair) {
  asm("{ .reg .b32 size; abs.f16x2 size, %0; set.eq.u32.f16x2 %0, size, %1; }"
      : "+r"(pair)
      : "r"(0x7c007c00));
  return pair;
}

/// A factor for each k of the left operand, for a block's steps. It lies in shared memory.
template <class T>
struct Gate {
  using Element = typename T::Element;
  const Gates& gates;
  u32 memory;

  /// By the first `threads` threads of the block.
  KILN_INLINE void start(const ProductShape& shape, int batch, StepRange steps, int threads) const {
    constexpr int kElementBytes = sizeof(Element);
    for (int byte = threadIdx.x * kPieceBytes; byte < steps.count * T::kRowBytes;
         byte += threads * kPieceBytes) {
      const int k = steps.first * T::kStepDepth + byte / kElementBytes;
      PieceCopy copy;
      copy.start(memory + byte, gates.factors.matrix<Element>(batch, shape) + k,
                 least(greatest((shape.depth - k) * kElementBytes, 0), kPieceBytes));
      copy.land();
    }
  }

  KILN_INLINE void apply(u32 (&matrices)[4], int step, int byte) const {
    u32 infinities = 0;
    KILN_UNROLL
    for (int i = 0; i < 4; ++i) {
      const u32 factors =
          load_shared<u32>(memory + step * T::kRowBytes + byte + i / 2 * 16 + threadIdx.x % 4 * 4);
      if constexpr (kIsHalf<Element>) {
        matrices[i] = multiply_pairs<Element>(matrices[i], factors);
      } else {
        matrices[i] = bit_cast<u32>(bit_cast<float>(matrices[i]) * bit_cast<float>(factors));
      }
      if constexpr (T::kChecksGated) infinities |= infinite_halves(matrices[i]);
    }
    if (infinities != 0) gates.fault.report_overflow();
  }
};

}  // namespace kiln::device
