// What every kernel may use. Kernels include no CUDA header, since compile time is build time, and functions
// are device functions by default.
#pragma once

#include "base/elements.h"

#define KILN_UNROLL _Pragma("unroll")
#define KILN_INLINE __attribute__((always_inline)) inline

namespace kiln::device {

inline constexpr int kWarpSize = 32;
inline constexpr u32 kAllLanes = 0xffffffffu;

// A kernel may start while those before it still run. Each of its threads calls wait_for_inputs() before it
// writes global memory or reads anything but weights, and no block returns without it, since later kernels
// rely on this one to have waited. Only weights may be read through __ldg or `const __restrict__`: the
// compiler moves such loads above the wait.

KILN_INLINE void wait_for_inputs() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// Once every block has called this or finished, the next kernel may start and run up to its own wait.
KILN_INLINE void start_dependents() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// The usual start of a kernel's work.
KILN_INLINE void take_turn() {
  wait_for_inputs();
  start_dependents();
}

/// A block's number, for a kernel that goes through its input backwards: of an input that outgrows the L2
/// cache, the end is what the kernel before has left there.
KILN_INLINE int last_block_first() { return int(gridDim.x - 1 - blockIdx.x); }

template <class A, class B>
inline constexpr bool kSame = false;
template <class A>
inline constexpr bool kSame<A, A> = true;

template <bool kFirst, class A, class B>
struct Choice {
  using Type = A;
};
template <class A, class B>
struct Choice<false, A, B> {
  using Type = B;
};
template <bool kFirst, class A, class B>
using Choose = typename Choice<kFirst, A, B>::Type;

template <int kBytes>
using Unsigned = Choose<kBytes == 1, u8, Choose<kBytes == 2, u16, Choose<kBytes == 4, u32, u64>>>;

template <class T>
constexpr T ceil_div(T a, T b) {
  return (a + b - 1) / b;
}
template <class T>
constexpr T least(T a, T b) {
  return a < b ? a : b;
}
template <class T>
constexpr T greatest(T a, T b) {
  return a > b ? a : b;
}

/// The sum over every kStep-th of kLanes neighbouring lanes, in each of them.
template <int kLanes, int kStep = 1>
KILN_INLINE float sum_over_lanes(float value) {
  KILN_UNROLL
  for (int distance = kLanes / 2; distance >= kStep; distance /= 2)
    value += __shfl_xor_sync(kAllLanes, value, distance);
  return value;
}

/// Divides numbers in 0..2^31-1 with a multiplication and a shift.
struct Divisor {
  i32 value;
  u32 multiplier, shift;
};
KILN_INLINE i32 operator/(i32 number, const Divisor& by) {
  return i32(u64(u32(number)) * by.multiplier >> by.shift);
}
KILN_INLINE i32 operator%(i32 number, const Divisor& by) { return number - number / by * by.value; }

/// The same for numbers in 0..2^63-1.
struct WideDivisor {
  i64 value;
  u64 multiplier, shift;
};
KILN_INLINE i64 operator/(i64 number, const WideDivisor& by) {
  return i64(__umul64hi(2 * u64(number), by.multiplier) >> u32(by.shift));
}

struct alignas(64) TensorMap {
  u64 opaque[16];
};

/// Where a launch reports faults. The codes are those of kiln::Fault.
struct FaultWord {
  volatile u32* word;
  u32 launch;

  KILN_INLINE void report_bad_index() const { *word = launch | 1; }
  /// Unchecked, the compiler drops the tests that lead here.
  KILN_INLINE void report_overflow() const {
#ifndef KILN_UNCHECKED
    *word = launch | 2;
#endif
  }
};

/// Whether a kernel's parameters have these sizes: the host checks its arguments by it.
template <class Kernel, int... kBytes>
inline constexpr bool kTakesBytes = false;
template <class... Parameters, int... kBytes>
inline constexpr bool kTakesBytes<void(Parameters...), kBytes...> = ((sizeof(Parameters) == kBytes) && ...);

}  // namespace kiln::device
