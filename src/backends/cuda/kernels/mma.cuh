// Products by one warp, on every architecture: sums[16, 8] += a[16, k] * b[8, k]', where k spans 32 bytes.
//
// The sums lie in the lanes as those of wgmma.cuh do: in lane l, sums[4j + 2h + e] is row l / 4 + 8h and
// column 8j + 2(l % 4) + e.
#pragma once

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

/// Adds to four sums. `float` stands for TF32; it and bf16 need sm_80.
template <class T>
KILN_INLINE void multiply_add(float* sums, const u32 (&a)[4], u32 b0, u32 b1) {
#if __CUDA_ARCH__ >= 800
  static constexpr char kF16[] = "k16.row.col.f32.f16.f16", kBf16[] = "k16.row.col.f32.bf16.bf16",
                        kTf32[] = "k8.row.col.f32.tf32.tf32";
  constexpr const char* kTypes = kSame<T, f16> ? kF16 : kSame<T, bf16> ? kBf16 : kTf32;
  asm("mma.sync.aligned.m16n8%10.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1), "C"(kTypes));
#else
  static_assert(kSame<T, f16>);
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

/// Adds to four f16 sums, in two words.
template <class T>
KILN_INLINE void multiply_add(u32* sums, const u32 (&a)[4], u32 b0, u32 b1) {
  static_assert(kSame<T, f16>);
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
  Choose<kHalf, u32, float> words[kColumns / 8 * kWordsPerEight] = {};

  /// Adds to the 16 columns from `column` on.
  KILN_INLINE void add(int column, const u32 (&a)[4], const u32 (&b)[4]) {
    multiply_add<T>(words + column / 8 * kWordsPerEight, a, b[0], b[1]);
    multiply_add<T>(words + (column / 8 + 1) * kWordsPerEight, a, b[2], b[3]);
  }
  KILN_INLINE float operator[](int i) const {
    if constexpr (kHalf) {
      return f16{u16(words[i / 2] >> i % 2 * 16)}.get();
    } else {
      return words[i];
    }
  }
};

}  // namespace kiln::device
