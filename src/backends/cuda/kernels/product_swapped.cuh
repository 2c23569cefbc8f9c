// Weights that tensor cores take only as their first operand: 2:4 sparse ones, and codes that are unpacked in
// registers. A step spans 128 bytes of the activations, and its weights are panels of 64 columns. Four
// neighbouring warps share T::kSumBlocks panels, and take 16 columns of each. products/packing.cpp writes
// them.
#pragma once

#include "backends/cuda/kernels/codes.cuh"
#include "backends/cuda/kernels/product_tiles.cuh"

namespace kiln::device {

template <class T>
KILN_INLINE u32 panel_of(u32 weights, int warp, int block) {
  return weights + (warp / 4 * T::kSumBlocks + block) * 64 * T::kColumnBytes;
}

/// A panel is 64 swizzled rows of the 64 bytes that were kept, and then each lane's words of their places.
template <class T>
struct SparsePlaces {
  static constexpr int kWords = sizeof(typename T::Element) == 1 ? 2 : 1;
  u32 words[T::kSumBlocks][kWords];

  KILN_INLINE SparsePlaces(u32 weights, int warp) {
    KILN_UNROLL
    for (int block = 0; block < T::kSumBlocks; ++block) {
      const auto own = load_shared<Vector<u32, kWords>>(panel_of<T>(weights, warp, block) + 64 * 64 +
                                                        threadIdx.x % 128 * 4 * kWords);
      KILN_UNROLL
      for (int i = 0; i < kWords; ++i) words[block][i] = own[i];
    }
  }

  /// For each half of the step. Where one word serves both, each comes from two lanes of a quad.
  KILN_INLINE u32 of(int block, int half) const { return words[block][half % kWords]; }
  static constexpr int selector(int half) { return kWords == 1 ? half : 0; }
};

/// A group of 16 columns is each lane's unsigned codes, in pieces of 16 bytes, and then for each of the
/// step's T::kCodeBlocks blocks a scale and a zero point for each column.
template <class T>
class WeightCodes {
  using Element = typename T::Element;
  static constexpr int kPieces = T::kCodeBits / 4;
  /// A float whose last place is worth 1, in both halves. A code in its low bits adds itself.
  static constexpr u32 kBase = kSame<Element, f16> ? 0x64006400 : 0x43004300;

 public:
  static constexpr int kGroupBytes = 16 * T::kColumnBytes;

  /// From a stage in shared memory.
  static KILN_INLINE WeightCodes staged(u32 weights, int warp) {
    return read([&]<int kWords>(int block, int byte) {
      return load_shared<Vector<u32, kWords>>(panel_of<T>(weights, warp, block) + warp % 4 * kGroupBytes +
                                              byte);
    });
  }
  /// From neighbouring groups in global memory.
  static KILN_INLINE WeightCodes packed(const u8* groups) {
    return read([&]<int kWords>(int block, int byte) {
      return load<kWords, true>(reinterpret_cast<const u32*>(groups + block * kGroupBytes + byte));
    });
  }

  /// The operand for 16 of the step's 64 elements along k.
  KILN_INLINE void unpack(u32 (&operand)[4], int block, int slice) const {
    KILN_UNROLL
    for (int i = 0; i < 4; ++i) {
      const u32 factors = factors_[block][slice * T::kCodeBlocks / 4][i % 2];
      operand[i] = centered(block, slice, i, __byte_perm(factors, 0, 0x3232));
      if constexpr (T::kScaledCodes)
        operand[i] = multiply_pairs<Element>(operand[i], __byte_perm(factors, 0, 0x1010));
    }
  }

 private:
  using Piece = Vector<u32, 4>;

  template <class Load>
  static KILN_INLINE WeightCodes read(Load load) {
    const int lane = threadIdx.x % kWarpSize;
    WeightCodes own;
    KILN_UNROLL
    for (int block = 0; block < T::kSumBlocks; ++block) {
      KILN_UNROLL
      for (int i = 0; i < kPieces; ++i)
        own.codes_[block][i] = load.template operator()<4>(block, i * 512 + lane * 16);
      KILN_UNROLL
      for (int i = 0; i < T::kCodeBlocks; ++i)
        own.factors_[block][i] = load.template operator()<2>(block, kPieces * 512 + i * 64 + lane / 4 * 8);
    }
    return own;
  }

  /// Two codes plus `offsets`, which are their zero point with its sign changed. Every step is exact.
  KILN_INLINE u32 centered(int block, int slice, int i, u32 offsets) const {
    const u32 word =
        T::kCodeBits == 4 ? codes_[block][0][slice] : codes_[block][slice / 2][slice % 2 * 2 + i / 2];
    if constexpr (T::kCodeBits == 8 && kSame<Element, bf16>) {
      const auto value = [&](int byte) {
        return code_as_float(Vector<u8, 4>{word}, byte) + bf16{u16(offsets)}.get();
      };
      return pack_pair<bf16>(value(i % 2 * 2), value(i % 2 * 2 + 1));
    } else {
      // In f16 an odd code of four bits can stay where it is, and count 16 times.
      const bool stays_high = T::kCodeBits == 4 && kSame<Element, f16> && i % 2 == 1;
      u32 raised;
      if constexpr (T::kCodeBits == 4) {
        asm("lop3.b32 %0, %1, %2, %3, 0xea;"  // a & b | c
            : "=r"(raised)
            : "r"(word >> 4 * (i - stays_high)), "r"(stays_high ? 0x00f000f0 : 0x000f000f), "r"(kBase));
      } else {
        raised = __byte_perm(word, kBase, i % 2 ? 0x5352 : 0x5150);
      }
      if (!stays_high) return add_pairs<Element>(raised, add_pairs<Element>(offsets, kBase ^ 0x80008000));
      constexpr u32 kSixteenths = 0x2c002c00, kMinus64 = 0xd400d400;
      asm("fma.rn.f16x2 %0, %0, %1, %2;"
          : "+r"(raised)
          : "r"(kSixteenths), "r"(add_pairs<f16>(offsets, kMinus64)));
      return raised;
    }
  }

  Piece codes_[T::kSumBlocks][kPieces];
  Vector<u32, 2> factors_[T::kSumBlocks][T::kCodeBlocks];
};

}  // namespace kiln::device
