// The types that tensor cores multiply, and how PTX spells them.
#pragma once

#include "backends/cuda/kernels/vector.cuh"

namespace kiln::device {

/// Every product takes this much of each operand along k; a sparse one takes twice as much of the second.
inline constexpr int kProductDepthBytes = 32;

/// Stands where a product takes an element type, if the operands differ: two kinds of 8-bit integer, or of
/// 8-bit float.
template <class A, class B>
struct Mixed {};

/// `float` stands for TF32.
template <class T>
inline constexpr char kPtxType[] = ".tf32";
template <>
inline constexpr char kPtxType<f16>[] = ".f16";
template <>
inline constexpr char kPtxType<bf16>[] = ".bf16";
template <>
inline constexpr char kPtxType<i8>[] = ".s8";
template <>
inline constexpr char kPtxType<u8>[] = ".u8";
template <>
inline constexpr char kPtxType<i32>[] = ".s32";
template <>
inline constexpr char kPtxType<f8e4m3>[] = ".e4m3";
template <>
inline constexpr char kPtxType<f8e5m2>[] = ".e5m2";
inline constexpr char kPtxFloat[] = ".f32";

template <class T>
struct Operands : Operands<Mixed<T, T>> {};

template <class A, class B>
struct Operands<Mixed<A, B>> {
  static constexpr bool kHalves = kIsHalf<A>;
  static constexpr bool kIntegers = kSame<A, i8> || kSame<A, u8>;
  static constexpr int kDepth = kProductDepthBytes / sizeof(A);
  static constexpr const char* kFirst = kPtxType<A>;
  static constexpr const char* kSecond = kPtxType<B>;
  static constexpr const char* kSum = kIntegers ? kPtxType<i32> : kPtxFloat;
  using Sum = Choose<kIntegers, i32, float>;
};

template <class T>
using SumOf = typename Operands<T>::Sum;

// Arithmetic on an operand's words, which hold two f16 or bf16 each. Before sm_90, bf16 has only fma.

template <class T>
KILN_INLINE u32 multiply_pairs(u32 a, u32 b) {
  if constexpr (kSame<T, f16>) {
    asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  } else {
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(0x80008000u));  // adds -0
  }
  return a;
}

template <class T>
KILN_INLINE u32 add_pairs(u32 a, u32 b) {
  if constexpr (kSame<T, f16>) {
    asm("add.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  } else {
    asm("fma.rn.bf16x2 %0, %0, %2, %1;" : "+r"(a) : "r"(b), "r"(0x3f803f80u));  // times 1
  }
  return a;
}

}  // namespace kiln::device
