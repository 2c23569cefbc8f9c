// Quick ways into and out of 8-bit types. The general conversions run at a quarter of the rate of arithmetic
// or less, which an epilogue beside 8-bit tensor cores cannot afford.
#pragma once

#include "backends/cuda/kernels/vector.cuh"

namespace kiln::device {

/// A value that is to be rounded to the nearest value of an 8-bit type, ties to even, whatever its size.
struct Saturating {
  float value;
};

/// Puts two values in the low half of the result, and the low half of `above` over them.
template <class T>
KILN_INLINE u32 pack_codes(Saturating low, Saturating high, u32 above) {
  if constexpr (kSame<T, i8> || kSame<T, u8>) {
    // From sm_86 on, the two roundings and the packing become one instruction.
    static constexpr char kSigned[] = "s8", kUnsigned[] = "u8";
    constexpr const char* kType = kSame<T, i8> ? kSigned : kUnsigned;
    asm("cvt.pack.sat.%3.s32.b32 %0, %1, %2, %0;"
        : "+r"(above)
        : "r"(__float2int_rn(high.value)), "r"(__float2int_rn(low.value)), "C"(kType));
    return above;
  } else {
    static_assert(kSame<T, f8e4m3>);
#if __CUDA_ARCH__ >= 890
    u16 pair;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high.value), "f"(low.value));
#else
    const auto code = [](float x) { return T::from(x > 448 ? 448 : x < -448 ? -448 : x).bits; };
    const u16 pair = code(low.value) | code(high.value) << 8;
#endif
    return pair | above << 16;
  }
}

template <class T, int N>
KILN_INLINE Vector<T, N> pack(const Saturating* values) {
  using Packed = Vector<T, N>;
  Packed packed;
  KILN_UNROLL
  for (int i = 0; i < Packed::kWords; ++i) {
    const Saturating* own = values + i * Packed::kPerWord;
    const u32 above = N > 2 ? pack_codes<T>(own[2], own[3], 0) : 0;
    packed.words[i] = typename Packed::Word(pack_codes<T>(own[0], own[N > 1 ? 1 : 0], above));
  }
  return packed;
}

template <class T>
KILN_INLINE T nearest_code(float value) {
  return bit_cast<T>(u8(pack_codes<T>({value}, {value}, 0)));
}

/// Element `i` of a vector of i8, u8 or f8e4m3.
template <class T, int N>
KILN_INLINE float code_as_float(const Vector<T, N>& codes, int i) {
  const u32 word = codes.words[i / 4];
  if constexpr (kSame<T, f8e4m3>) {
#if __CUDA_ARCH__ >= 890
    u32 pair;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(u16(word >> i % 4 / 2 * 16)));
    return f16{u16(pair >> i % 2 * 16)}.get();
#else
    return codes[i].get();
#endif
  } else {
    // The last place of 2^23 is worth 1.
    const u32 biased = kIsSigned<T> ? word ^ 0x80808080 : word;
    return bit_cast<float>(__byte_perm(biased, 0x4b000000, 0x7440 + i % 4)) -
           (kIsSigned<T> ? 0x1p23f + 128 : 0x1p23f);
  }
}

}  // namespace kiln::device
