// Hopper's warpgroup products: sums[64, N] += a[64, k] * b[N, k]', where k spans 32 bytes. sm_90a only.
//
// Of the sums, warp w of the group holds rows 16w to 16w + 15. In lane l, sums[4j + 2h + e] is row l / 4 + 8h
// and column 8j + 2(l % 4) + e.
#pragma once

#include "backends/cuda/kernels/shared_memory.cuh"

namespace kiln::device {

inline constexpr int kWarpgroupSize = 128;
inline constexpr int kProductDepthBytes = 32;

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

/// Keeps it from working out a left operand after the products have begun.
KILN_INLINE void pin(u32 (&operand)[4]) {
  KILN_UNROLL
  for (u32& word : operand) asm volatile("" : "+r"(word));
}

/// The parts of the instruction that depend on the operands' type. `float` stands for TF32. Only 16-bit
/// operands can be transposed, which means that k is their slower axis.
template <class T, bool kTransposedB>
struct ProductSpelling {
  static constexpr char kF16[] = "k16.f32.f16.f16", kBf16[] = "k16.f32.bf16.bf16",
                        kTf32[] = "k8.f32.tf32.tf32";
  static constexpr char kNone[] = "", kB[] = ", 0", kTransposed[] = ", 1", kAB[] = ", 0, 0",
                        kATransposed[] = ", 0, 1";

  static constexpr const char* kTypes = kSame<T, f16> ? kF16 : kSame<T, bf16> ? kBf16 : kTf32;
  static constexpr const char* kOneMajor = !kIsHalf<T> ? kNone : kTransposedB ? kTransposed : kB;
  static constexpr const char* kTwoMajors = !kIsHalf<T> ? kNone : kTransposedB ? kATransposed : kAB;
};

// Inline PTX has no operand packs, so each width is spelled out.
// clang-format off
#define KILN_EIGHT(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3]), \
                      "+f"(sums[i + 4]), "+f"(sums[i + 5]), "+f"(sums[i + 6]), "+f"(sums[i + 7])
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
#define KILN_OPERANDS_16 KILN_EIGHT(0)
#define KILN_OPERANDS_32 KILN_OPERANDS_16, KILN_EIGHT(8)
#define KILN_OPERANDS_48 KILN_OPERANDS_32, KILN_EIGHT(16)
#define KILN_OPERANDS_64 KILN_OPERANDS_48, KILN_EIGHT(24)
#define KILN_OPERANDS_80 KILN_OPERANDS_64, KILN_EIGHT(32)
#define KILN_OPERANDS_96 KILN_OPERANDS_80, KILN_EIGHT(40)
#define KILN_OPERANDS_112 KILN_OPERANDS_96, KILN_EIGHT(48)
#define KILN_OPERANDS_128 KILN_OPERANDS_112, KILN_EIGHT(56)
#define KILN_OPERANDS_144 KILN_OPERANDS_128, KILN_EIGHT(64)
#define KILN_OPERANDS_160 KILN_OPERANDS_144, KILN_EIGHT(72)
#define KILN_OPERANDS_176 KILN_OPERANDS_160, KILN_EIGHT(80)
#define KILN_OPERANDS_192 KILN_OPERANDS_176, KILN_EIGHT(88)
#define KILN_OPERANDS_208 KILN_OPERANDS_192, KILN_EIGHT(96)
#define KILN_OPERANDS_224 KILN_OPERANDS_208, KILN_EIGHT(104)
#define KILN_OPERANDS_240 KILN_OPERANDS_224, KILN_EIGHT(112)
#define KILN_OPERANDS_256 KILN_OPERANDS_240, KILN_EIGHT(120)

/// `a` is in shared memory, or in registers as for mma.sync. Without `accumulate` the sums start from 0.
#define KILN_WGMMA(N, ADD, TYPES, MAJORS, B, A0, A1, A2, A3)                                                     \
  template <class T, bool kTransposedB = false>                                                                 \
  KILN_INLINE void multiply(float (&sums)[N / 2], TileDescriptor a, TileDescriptor b, bool accumulate) {        \
    using Spelling = ProductSpelling<T, kTransposedB>;                                                          \
    asm volatile("{ .reg .pred add; setp.ne.b32 add, %" #ADD ", 0; wgmma.mma_async.sync.aligned.m64n" #N        \
                 "%" #TYPES " {" KILN_SUMS_##N "}, %" #A0 ", %" #B ", add, 1, 1%" #MAJORS "; }"                 \
                 : KILN_OPERANDS_##N                                                                            \
                 : "r"(int(accumulate)), "C"(Spelling::kTypes), "C"(Spelling::kTwoMajors), "l"(b.bits()),       \
                   "l"(a.bits()));                                                                              \
  }                                                                                                             \
  template <class T, bool kTransposedB = false>                                                                 \
  KILN_INLINE void multiply(float (&sums)[N / 2], const u32 (&a)[4], TileDescriptor b, bool accumulate) {       \
    using Spelling = ProductSpelling<T, kTransposedB>;                                                          \
    asm volatile("{ .reg .pred add; setp.ne.b32 add, %" #ADD ", 0; wgmma.mma_async.sync.aligned.m64n" #N        \
                 "%" #TYPES " {" KILN_SUMS_##N "}, {%" #A0 ", %" #A1 ", %" #A2 ", %" #A3 "}, %" #B              \
                 ", add, 1, 1%" #MAJORS "; }"                                                                   \
                 : KILN_OPERANDS_##N                                                                            \
                 : "r"(int(accumulate)), "C"(Spelling::kTypes), "C"(Spelling::kOneMajor), "l"(b.bits()),        \
                   "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]));                                                 \
  }
KILN_WGMMA(16, 8, 9, 10, 11, 12, 13, 14, 15)
KILN_WGMMA(32, 16, 17, 18, 19, 20, 21, 22, 23)
KILN_WGMMA(48, 24, 25, 26, 27, 28, 29, 30, 31)
KILN_WGMMA(64, 32, 33, 34, 35, 36, 37, 38, 39)
KILN_WGMMA(80, 40, 41, 42, 43, 44, 45, 46, 47)
KILN_WGMMA(96, 48, 49, 50, 51, 52, 53, 54, 55)
KILN_WGMMA(112, 56, 57, 58, 59, 60, 61, 62, 63)
KILN_WGMMA(128, 64, 65, 66, 67, 68, 69, 70, 71)
KILN_WGMMA(144, 72, 73, 74, 75, 76, 77, 78, 79)
KILN_WGMMA(160, 80, 81, 82, 83, 84, 85, 86, 87)
KILN_WGMMA(176, 88, 89, 90, 91, 92, 93, 94, 95)
KILN_WGMMA(192, 96, 97, 98, 99, 100, 101, 102, 103)
KILN_WGMMA(208, 104, 105, 106, 107, 108, 109, 110, 111)
KILN_WGMMA(224, 112, 113, 114, 115, 116, 117, 118, 119)
KILN_WGMMA(240, 120, 121, 122, 123, 124, 125, 126, 127)
KILN_WGMMA(256, 128, 129, 130, 131, 132, 133, 134, 135)
// clang-format on

}  // namespace kiln::device
