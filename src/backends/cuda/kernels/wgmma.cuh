// Hopper's warpgroup products: sums[64, N] += a[64, k] * b[N, k]', where k spans 32 bytes. sm_90a only.
//
// Of the sums, warp w of the group holds rows 16w to 16w + 15. In lane l, sums[4j + 2h + e] is row l / 4 + 8h
// and column 8j + 2(l % 4) + e.
#pragma once

#include "backends/cuda/kernels/operand_types.cuh"
#include "backends/cuda/kernels/shared_memory.cuh"

namespace kiln::device {

inline constexpr int kWarpgroupSize = 128;

/// The same in all lanes, and known to the compiler to be.
KILN_INLINE int warpgroup_index() { return __shfl_sync(kAllLanes, int(threadIdx.x) / kWarpgroupSize, 0); }

// A warpgroup that only loads hands its registers to those that multiply.
template <int kCount>
KILN_INLINE void lower_registers_to() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCount));
}
template <int kCount>
KILN_INLINE void raise_registers_to() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kCount));
}

/// An operand in shared memory, in swizzled rows that come in groups of eight.
struct TileDescriptor {
  u32 low, high;

  /// `atom_bytes` matters only to a transposed operand that is wider than one row.
  template <int kRowBytes>
  static KILN_INLINE TileDescriptor at(u32 address, u32 group_bytes = 8 * kRowBytes, u32 atom_bytes = 16) {
    constexpr u32 kSwizzle = kRowBytes == 128 ? 1 : kRowBytes == 64 ? 2 : 3;
    return {(address & 0x3ffff) >> 4 | atom_bytes >> 4 << 16, group_bytes >> 4 | kSwizzle << 30};
  }
  /// Swizzling acts on the final address, so a tile may start at any row.
  KILN_INLINE TileDescriptor operator+(int bytes) const { return {low + (bytes >> 4), high}; }
  KILN_INLINE u64 bits() const { return u64{high} << 32 | low; }
};

/// Comes before the first product, and before any that uses registers written since.
KILN_INLINE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
/// Closes a group of products.
KILN_INLINE void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
/// Waits until at most that many groups are unfinished.
template <int kPending>
KILN_INLINE void wait_for_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}
/// Keeps the compiler from moving uses of the sums across a wait.
template <int kCount>
KILN_INLINE void pin(float (&sums)[kCount]) {
  KILN_UNROLL
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+f"(sums[i])::"memory");
}
template <int kCount>
KILN_INLINE void pin(i32 (&sums)[kCount]) {
  KILN_UNROLL
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+r"(sums[i])::"memory");
}

/// Keeps it from working out a left operand after the products have begun.
KILN_INLINE void pin(u32 (&operand)[4]) {
  KILN_UNROLL
  for (u32& word : operand) asm volatile("" : "+r"(word));
}

/// The parts of the instruction that depend on the operands. Only 16-bit ones can be transposed, which means
/// that k is their slower axis.
template <class T, bool kTransposedB>
struct ProductSpelling : Operands<T> {
  static constexpr char kNone[] = "", kScales[] = ", 1, 1";
  static constexpr char kB[] = ", 1, 1, 0", kBt[] = ", 1, 1, 1", kAB[] = ", 1, 1, 0, 0",
                        kABt[] = ", 1, 1, 0, 1";
  static constexpr const char* kUntransposable = Operands<T>::kIntegers ? kNone : kScales;

  static constexpr const char* kAfterRegisters = !Operands<T>::kHalves ? kUntransposable
                                                 : kTransposedB        ? kBt
                                                                       : kB;
  static constexpr const char* kAfterTiles = !Operands<T>::kHalves ? kUntransposable
                                             : kTransposedB        ? kABt
                                                                   : kAB;
  static constexpr const char* kSparse = kNone;
  static constexpr const char* kPlaces = kNone;
};

template <class T, int kSelector>
struct SparseSpelling : ProductSpelling<T, false> {
  static constexpr char kSparse[] = ".sp", kFirstLanes[] = ", places, 0", kLastLanes[] = ", places, 1";
  static constexpr const char* kPlaces = kSelector == 0 ? kFirstLanes : kLastLanes;
  static constexpr int kDepth = 2 * Operands<T>::kDepth;
};

// Inline PTX has no operand packs, so each width is spelled out, with the numbers of the operands that follow
// its sums.
// clang-format off
#define KILN_EIGHT(C, i) C(sums[i]), C(sums[i + 1]), C(sums[i + 2]), C(sums[i + 3]), \
                         C(sums[i + 4]), C(sums[i + 5]), C(sums[i + 6]), C(sums[i + 7])
#define KILN_SUMS_16 "%0, %1, %2, %3, %4, %5, %6, %7"
#define KILN_SUMS_32 KILN_SUMS_16 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define KILN_SUMS_48 KILN_SUMS_32 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define KILN_SUMS_64 KILN_SUMS_48 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define KILN_SUMS_80 KILN_SUMS_64 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define KILN_SUMS_96 KILN_SUMS_80 ", %40, %41, %42, %43, %44, %45, %46, %47"
#define KILN_SUMS_112 KILN_SUMS_96 ", %48, %49, %50, %51, %52, %53, %54, %55"
#define KILN_SUMS_128 KILN_SUMS_112 ", %56, %57, %58, %59, %60, %61, %62, %63"
#define KILN_SUMS_144 KILN_SUMS_128 ", %64, %65, %66, %67, %68, %69, %70, %71"
#define KILN_SUMS_160 KILN_SUMS_144 ", %72, %73, %74, %75, %76, %77, %78, %79"
#define KILN_SUMS_176 KILN_SUMS_160 ", %80, %81, %82, %83, %84, %85, %86, %87"
#define KILN_SUMS_192 KILN_SUMS_176 ", %88, %89, %90, %91, %92, %93, %94, %95"
#define KILN_SUMS_208 KILN_SUMS_192 ", %96, %97, %98, %99, %100, %101, %102, %103"
#define KILN_SUMS_224 KILN_SUMS_208 ", %104, %105, %106, %107, %108, %109, %110, %111"
#define KILN_SUMS_240 KILN_SUMS_224 ", %112, %113, %114, %115, %116, %117, %118, %119"
#define KILN_SUMS_256 KILN_SUMS_240 ", %120, %121, %122, %123, %124, %125, %126, %127"
#define KILN_OPERANDS_16(C) KILN_EIGHT(C, 0)
#define KILN_OPERANDS_32(C) KILN_OPERANDS_16(C), KILN_EIGHT(C, 8)
#define KILN_OPERANDS_48(C) KILN_OPERANDS_32(C), KILN_EIGHT(C, 16)
#define KILN_OPERANDS_64(C) KILN_OPERANDS_48(C), KILN_EIGHT(C, 24)
#define KILN_OPERANDS_80(C) KILN_OPERANDS_64(C), KILN_EIGHT(C, 32)
#define KILN_OPERANDS_96(C) KILN_OPERANDS_80(C), KILN_EIGHT(C, 40)
#define KILN_OPERANDS_112(C) KILN_OPERANDS_96(C), KILN_EIGHT(C, 48)
#define KILN_OPERANDS_128(C) KILN_OPERANDS_112(C), KILN_EIGHT(C, 56)
#define KILN_OPERANDS_144(C) KILN_OPERANDS_128(C), KILN_EIGHT(C, 64)
#define KILN_OPERANDS_160(C) KILN_OPERANDS_144(C), KILN_EIGHT(C, 72)
#define KILN_OPERANDS_176(C) KILN_OPERANDS_160(C), KILN_EIGHT(C, 80)
#define KILN_OPERANDS_192(C) KILN_OPERANDS_176(C), KILN_EIGHT(C, 88)
#define KILN_OPERANDS_208(C) KILN_OPERANDS_192(C), KILN_EIGHT(C, 96)
#define KILN_OPERANDS_224(C) KILN_OPERANDS_208(C), KILN_EIGHT(C, 104)
#define KILN_OPERANDS_240(C) KILN_OPERANDS_224(C), KILN_EIGHT(C, 112)
#define KILN_OPERANDS_256(C) KILN_OPERANDS_240(C), KILN_EIGHT(C, 120)

#define KILN_WGMMA_OF(Sum, C, N, ADD, DEPTH, SUM, FIRST, SECOND, END, B, A0, A1, A2, A3)                        \
  template <class S>                                                                                            \
  KILN_INLINE void start_product(Sum (&sums)[N / 2], TileDescriptor a, TileDescriptor b, bool accumulate,       \
                                 u32 places = 0) {                                                              \
    asm volatile("{ .reg .pred add; .reg .b32 places; setp.ne.b32 add, %" #ADD ", 0; mov.b32 places, %" #A1 ";" \
                 "wgmma.mma_async%" #A2 ".sync.aligned.m64n" #N "k%" #DEPTH "%" #SUM "%" #FIRST "%" #SECOND     \
                 " {" KILN_SUMS_##N "}, %" #A0 ", %" #B "%" #A3 ", add%" #END "; }"                             \
                 : KILN_OPERANDS_##N(C)                                                                         \
                 : "r"(int(accumulate)), "n"(S::kDepth), "C"(S::kSum), "C"(S::kFirst), "C"(S::kSecond),         \
                   "C"(S::kAfterTiles), "l"(b.bits()), "l"(a.bits()), "r"(places), "C"(S::kSparse),             \
                   "C"(S::kPlaces));                                                                            \
  }                                                                                                             \
  template <class S>                                                                                            \
  KILN_INLINE void start_product(Sum (&sums)[N / 2], const u32 (&a)[4], TileDescriptor b, bool accumulate) {    \
    asm volatile("{ .reg .pred add; setp.ne.b32 add, %" #ADD ", 0;"                                             \
                 "wgmma.mma_async.sync.aligned.m64n" #N "k%" #DEPTH "%" #SUM "%" #FIRST "%" #SECOND             \
                 " {" KILN_SUMS_##N "}, {%" #A0 ", %" #A1 ", %" #A2 ", %" #A3 "}, %" #B ", add%" #END "; }"     \
                 : KILN_OPERANDS_##N(C)                                                                         \
                 : "r"(int(accumulate)), "n"(S::kDepth), "C"(S::kSum), "C"(S::kFirst), "C"(S::kSecond),         \
                   "C"(S::kAfterRegisters), "l"(b.bits()), "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]));         \
  }
#define KILN_WGMMA(...) KILN_WGMMA_OF(float, "+f", __VA_ARGS__) KILN_WGMMA_OF(i32, "+r", __VA_ARGS__)
KILN_WGMMA(16, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18)
KILN_WGMMA(32, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26)
KILN_WGMMA(48, 24, 25, 26, 27, 28, 29, 30, 31, 32, 33, 34)
KILN_WGMMA(64, 32, 33, 34, 35, 36, 37, 38, 39, 40, 41, 42)
KILN_WGMMA(80, 40, 41, 42, 43, 44, 45, 46, 47, 48, 49, 50)
KILN_WGMMA(96, 48, 49, 50, 51, 52, 53, 54, 55, 56, 57, 58)
KILN_WGMMA(112, 56, 57, 58, 59, 60, 61, 62, 63, 64, 65, 66)
KILN_WGMMA(128, 64, 65, 66, 67, 68, 69, 70, 71, 72, 73, 74)
KILN_WGMMA(144, 72, 73, 74, 75, 76, 77, 78, 79, 80, 81, 82)
KILN_WGMMA(160, 80, 81, 82, 83, 84, 85, 86, 87, 88, 89, 90)
KILN_WGMMA(176, 88, 89, 90, 91, 92, 93, 94, 95, 96, 97, 98)
KILN_WGMMA(192, 96, 97, 98, 99, 100, 101, 102, 103, 104, 105, 106)
KILN_WGMMA(208, 104, 105, 106, 107, 108, 109, 110, 111, 112, 113, 114)
KILN_WGMMA(224, 112, 113, 114, 115, 116, 117, 118, 119, 120, 121, 122)
KILN_WGMMA(240, 120, 121, 122, 123, 124, 125, 126, 127, 128, 129, 130)
KILN_WGMMA(256, 128, 129, 130, 131, 132, 133, 134, 135, 136, 137, 138)
// clang-format on

/// T is the operands' type, or a Mixed. `a` is in shared memory, or in registers as for mma.sync. Without
/// `accumulate` the sums start from 0.
template <class T, bool kTransposedB = false, int kCount, class A>
KILN_INLINE void multiply(SumOf<T> (&sums)[kCount], const A& a, TileDescriptor b, bool accumulate) {
  start_product<ProductSpelling<T, kTransposedB>>(sums, a, b, accumulate);
}

/// As multiply_add_sparse in mma.cuh.
template <class T, int kSelector, int kCount>
KILN_INLINE void multiply_sparse(SumOf<T> (&sums)[kCount], TileDescriptor a, u32 places, TileDescriptor b,
                                 bool accumulate) {
  start_product<SparseSpelling<T, kSelector>>(sums, a, b, accumulate, places);
}

}  // namespace kiln::device
