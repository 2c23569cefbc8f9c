// Products by one warp, on every architecture: sums[16, 8] += a[16, k] * b[8, k]', where k spans 32 bytes.
//
// The sums lie in the lanes as those of wgmma.cuh do: in lane l, sums[4j + 2h + e] is row l / 4 + 8h and
// column 8j + 2(l % 4) + e.
#pragma once

#include "backends/cuda/kernels/operand_types.cuh"
#include "backends/cuda/kernels/shared_memory.cuh"

namespace kiln::device {

/// Where a lane points load_matrices, in a tile of 16 rows of 32 bytes.
struct LanePlace {
  int row, byte;

  /// For the left operand; or, with load_matrices_transposed, for a right one whose rows go along k.
  static KILN_INLINE LanePlace left(int lane) { return {lane % 16, lane / 16 * 16}; }
  /// For 16 columns of the right operand, each a row of the tile.
  static KILN_INLINE LanePlace right(int lane) { return {lane % 8 + lane / 16 * 8, lane / 8 % 2 * 16}; }
};

/// As load_matrices, each transposed.
KILN_INLINE void load_matrices_transposed(u32 (&matrices)[4], u32 row_address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(matrices[0]), "=r"(matrices[1]), "=r"(matrices[2]), "=r"(matrices[3])
               : "r"(row_address)
               : "memory");
}

/// Tensor cores would only drop the low bits.
KILN_INLINE u32 round_to_tf32(float value) {
  u32 bits;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
  return bits;
}

/// Rounds an operand of 32-bit floats, and leaves any other as it is.
template <class T, int kCount>
KILN_INLINE void round_operand(u32 (&words)[kCount]) {
  if constexpr (kSame<T, float>) {
    KILN_UNROLL
    for (u32& word : words) word = round_to_tf32(bit_cast<float>(word));
  }
}

/// Adds to four sums. T is the operands' type, or a Mixed. TF32 and bf16 need sm_80, and 8-bit floats sm_89.
template <class T>
KILN_INLINE void multiply_add(float* sums, const u32 (&a)[4], u32 b0, u32 b1) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k%10.row.col.f32%11%12.f32"
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1), "n"(Operands<T>::kDepth),
        "C"(Operands<T>::kFirst), "C"(Operands<T>::kSecond));
#else
  static_assert(Operands<T>::kFirst == kPtxType<f16>);
  asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%8}, {%0, %1, %2, %3};\n"
      "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%6, %7}, {%9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#endif
}

/// The same for 16-bit floats where k spans 16 bytes.
template <class T>
KILN_INLINE void multiply_add_half_depth(float* sums, u32 a0, u32 a1, u32 b) {
  static constexpr char kF16[] = "f16.f16", kBf16[] = "bf16.bf16";
  constexpr const char* kTypes = kSame<T, f16> ? kF16 : kBf16;
  asm("mma.sync.aligned.m16n8k8.row.col.f32.%7.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a0), "r"(a1), "r"(b), "C"(kTypes));
}

/// The same for 8-bit integers.
template <class T>
KILN_INLINE void multiply_add(i32* sums, const u32 (&a)[4], u32 b0, u32 b1) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k32.row.col.s32%10%11.s32"
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
#else
  asm("mma.sync.aligned.m8n8k16.row.col.s32%10%11.s32 {%0, %1}, {%4}, {%8}, {%0, %1};\n"
      "mma.sync.aligned.m8n8k16.row.col.s32%10%11.s32 {%2, %3}, {%5}, {%8}, {%2, %3};\n"
      "mma.sync.aligned.m8n8k16.row.col.s32%10%11.s32 {%0, %1}, {%6}, {%9}, {%0, %1};\n"
      "mma.sync.aligned.m8n8k16.row.col.s32%10%11.s32 {%2, %3}, {%7}, {%9}, {%2, %3};"
#endif
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1), "C"(Operands<T>::kFirst),
        "C"(Operands<T>::kSecond));
}

/// Over 64 bytes of k, where `a` holds two of every four elements and `places` says which. For 16-bit
/// operands, kSelector says whether the first or the last two lanes of each quad give the places. sm_80 on.
template <class T, int kSelector>
KILN_INLINE void multiply_add_sparse(SumOf<T>* sums, const u32 (&a)[4], u32 places, const u32 (&b)[4]) {
  using O = Operands<T>;
#define KILN_SPARSE(C)                                                                                       \
  asm("mma.sp::ordered_metadata.sync.aligned.m16n8k%14.row.col%15%16%17%15"                                  \
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9, %10, %11}, {%0, %1, %2, %3}, %12, %13;"                 \
      : C(sums[0]), C(sums[1]), C(sums[2]), C(sums[3])                                                       \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]), "r"(b[2]), "r"(b[3]), "r"(places), \
        "n"(kSelector), "n"(2 * O::kDepth), "C"(O::kSum), "C"(O::kFirst), "C"(O::kSecond))
  if constexpr (O::kIntegers) {
    KILN_SPARSE("+r");
  } else {
    KILN_SPARSE("+f");
  }
#undef KILN_SPARSE
}

/// Adds to four f16 sums, in two words.
template <class T>
KILN_INLINE void multiply_add(u32* sums, const u32 (&a)[4], u32 b0, u32 b1) {
  static_assert(Operands<T>::kFirst == kPtxType<f16>);
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {%0, %1}, {%2, %3, %4, %5}, {%6, %7}, {%0, %1};"
#else
  asm("mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%0, %1}, {%2, %3}, {%6}, {%0, %1};\n"
      "mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%0, %1}, {%4, %5}, {%7}, {%0, %1};"
#endif
      : "+r"(sums[0]), "+r"(sums[1])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

/// A warp's sums for 16 rows. They are f16 if `kHalf`, which consumer cards add twice as fast.
template <class T, int kColumns, bool kHalf = false>
struct WarpSums {
  static constexpr int kWordsPerEight = kHalf ? 2 : 4;
  Choose<kHalf, u32, SumOf<T>> words[kColumns / 8 * kWordsPerEight] = {};

  /// Adds to the 16 columns from `column` on.
  KILN_INLINE void add(int column, const u32 (&a)[4], const u32 (&b)[4]) {
    multiply_add<T>(words + column / 8 * kWordsPerEight, a, b[0], b[1]);
    multiply_add<T>(words + (column / 8 + 1) * kWordsPerEight, a, b[2], b[3]);
  }
  KILN_INLINE SumOf<T> operator[](int i) const {
    if constexpr (kHalf) {
      return f16{u16(words[i / 2] >> i % 2 * 16)}.get();
    } else {
      return words[i];
    }
  }
};

}  // namespace kiln::device
