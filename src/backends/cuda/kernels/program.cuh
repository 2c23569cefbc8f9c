// What generated programs call, and what kernels need to call them.
#pragma once

#include "backends/cuda/kernels/codes.cuh"
#include "backends/cuda/kernels/fast_math.cuh"
#include "backends/cuda/kernels/vector.cuh"
#include "ir/scalar_math.h"

namespace kiln::device {

// Division as Dims do it: rounding down, and giving 0 for a divisor of 0.

/// What a kernel takes to divide its indices by.
template <class Index>
using DivisorOf = Choose<kSame<Index, i32>, Divisor, WideDivisor>;

KILN_INLINE i32 value_of(const Divisor& divisor) { return divisor.value; }
KILN_INLINE i64 value_of(const WideDivisor& divisor) { return divisor.value; }
KILN_INLINE i32 value_of(i32 divisor) { return divisor; }
KILN_INLINE i64 value_of(i64 divisor) { return divisor; }

/// Neither is negative.
template <class Index, class By>
KILN_INLINE Index quotient(Index number, const By& by) {
  if constexpr (kSame<By, DivisorOf<Index>>) {
    return number / by;
  } else {
    using Bits = Unsigned<sizeof(Index)>;
    return by == 0 ? 0 : Index(Bits(number) / Bits(by));
  }
}

/// The number may be negative.
template <class Index, class By>
KILN_INLINE Index floor_quotient(Index number, const By& by) {
  const Index flip = number >> (8 * sizeof(Index) - 1);
  return value_of(by) == 0 ? 0 : quotient<Index>(number ^ flip, by) ^ flip;
}

/// Both may be.
template <class Index>
KILN_INLINE Index signed_quotient(Index number, Index by) {
  return by < 0 ? floor_quotient<Index>(-number, -by) : floor_quotient<Index>(number, by);
}

template <class Index, class By>
KILN_INLINE Index modulo(Index number, const By& by) {
  return number - quotient<Index>(number, by) * value_of(by);
}
template <class Index, class By>
KILN_INLINE Index floor_modulo(Index number, const By& by) {
  return number - floor_quotient<Index>(number, by) * value_of(by);
}
template <class Index>
KILN_INLINE Index signed_modulo(Index number, Index by) {
  return by == 0 ? 0 : number - signed_quotient<Index>(number, by) * by;
}

/// Takes the last digit off `number`.
template <class Index>
KILN_INLINE Index take_digit(Index& number, const DivisorOf<Index>& base) {
  const Index digit = modulo<Index>(number, base);
  number = quotient<Index>(number, base);
  return digit;
}

template <class Index>
KILN_INLINE Index broadcast(Index a, Index b) {
  return a == 1 ? b : a;
}

/// Whether `index` is in 0..extent-1.
template <class Index>
KILN_INLINE bool is_below(Index index, Index extent) {
  return Unsigned<sizeof(Index)>(index) < Unsigned<sizeof(Index)>(extent);
}

/// The nearest index in 0..extent-1.
template <class Index, class T>
KILN_INLINE Index clamp_index(T index, Index extent) {
  using Both = decltype(index + extent);
  return Index(greatest<Both>(least<Both>(index, extent - 1), 0));
}

KILN_INLINE i32 saturated(i32 value) { return value; }
KILN_INLINE i32 saturated(i64 value) {
  return i32(greatest<i64>(least<i64>(value, 0x7fffffff), -0x80000000L));
}

/// convert<T>() to an integer type, without its branches: the hardware saturates.
template <class T>
KILN_INLINE T to_integer(float value) {
  if constexpr (sizeof(T) == 8) {
    return value != value ? 0 : kIsSigned<T> ? T(__float2ll_rz(value)) : T(__float2ull_rz(value));
  } else if constexpr (sizeof(T) == 4) {
    return kIsSigned<T> ? T(__float2int_rz(value)) : T(__float2uint_rz(value));
  } else {
    constexpr int kLowest = kIsSigned<T> ? -(1 << (8 * sizeof(T) - 1)) : 0;
    return T(greatest(least<int>(__float2int_rz(value), T(~kLowest)), kLowest));
  }
}

// math::min and math::max, in one instruction where there is one.

template <class T>
KILN_INLINE T minimum(T a, T b) {
  return math::min(a, b);
}
template <class T>
KILN_INLINE T maximum(T a, T b) {
  return math::max(a, b);
}
#if __CUDA_ARCH__ >= 800
KILN_INLINE float minimum(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
KILN_INLINE float maximum(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#endif

/// A product that is never fused with an addition, so that what is rounded or compared next agrees with the
/// host.
KILN_INLINE float rounded_mul(float a, float b) { return __fmul_rn(a, b); }
KILN_INLINE double rounded_mul(double a, double b) { return __dmul_rn(a, b); }

/// Converts and stores N values. With a fault word, it checks them for overflow.
template <int N, class T, class From, class... Fault>
KILN_INLINE void put(T* to, const From* values, const Fault&... fault) {
  if constexpr (sizeof...(Fault) > 0) check_overflow<T, N>(values, fault...);
  store(to, pack<T, N>(values));
}

template <int N, class T, class From, class Predicate, class... Fault>
KILN_INLINE void put_some(T* to, const From* values, Predicate wanted, const Fault&... fault) {
  if (holds_for_all<N>(wanted)) return put<N>(to, values, fault...);
  KILN_UNROLL
  for (int i = 0; i < N; ++i) {
    if (wanted(i)) put<1>(to + i, values + i, fault...);
  }
}

/// The same in one access, where the wanted values come first and zeros may take the place of the others.
template <int N, class T, class From, class Predicate, class... Fault>
KILN_INLINE void put_masked(T* to, const From* values, Predicate wanted, const Fault&... fault) {
  From masked[N];
  KILN_UNROLL
  for (int i = 0; i < N; ++i) masked[i] = wanted(i) ? values[i] : From{};
  if (wanted(0)) put<N>(to, masked, fault...);
}

KILN_INLINE float minus_infinity() { return bit_cast<float>(0xff800000u); }

/// The result of a program of width 1.
template <class P, class... Indices>
KILN_INLINE typename P::Value evaluate(const typename P::Args& args, Indices... index) {
  typename P::Value result[1];
  P::value(args, P::fetch(args, index...), index..., result);
  return result[0];
}

/// Runs an epilogue where its loads cannot be issued any earlier.
template <class P, class T, class... Indices>
KILN_INLINE void emit(const typename P::Args& args, const T (&anchor)[P::kWidth], Indices... index) {
  P::finish(args, P::fetch(args, index...), index..., anchor);
}

}  // namespace kiln::device
