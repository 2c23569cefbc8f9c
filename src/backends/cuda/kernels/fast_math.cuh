// Approximations by the special function units, for f32 values that are about to be rounded to 16 bits.
#pragma once

#include "backends/cuda/kernels/prelude.cuh"

namespace kiln::device::fast {

inline constexpr float kLog2e = 1.44269504f;

#define KILN_APPROXIMATION(name, instruction)            \
  KILN_INLINE float name(float x) {                      \
    float result;                                        \
    asm(instruction " %0, %1;" : "=f"(result) : "f"(x)); \
    return result;                                       \
  }
KILN_APPROXIMATION(exp2, "ex2.approx.ftz.f32")
KILN_APPROXIMATION(reciprocal, "rcp.approx.ftz.f32")
KILN_APPROXIMATION(rsqrt, "rsqrt.approx.f32")
KILN_APPROXIMATION(sqrt, "sqrt.approx.f32")
KILN_APPROXIMATION(tanh, "tanh.approx.f32")
#undef KILN_APPROXIMATION

KILN_INLINE float exp(float x) { return exp2(x * kLog2e); }
KILN_INLINE float div(float a, float b) { return __fdividef(a, b); }

/// Small results keep their relative precision.
KILN_INLINE float sigmoid(float x) { return reciprocal(1.0f + exp2(x * -kLog2e)); }
/// The sigmoid at half the cost, with only an absolute precision: for use as a factor.
KILN_INLINE float gate(float x) { return fmaf(tanh(0.5f * x), 0.5f, 0.5f); }
KILN_INLINE float silu(float x) { return fmaf(tanh(0.5f * x), 0.5f * x, 0.5f * x); }

/// erf(x / sqrt(2)) as the tanh of a polynomial, fitted so that GELU is off by under 3e-5.
KILN_INLINE float scaled_erf(float x) {
  const float square = fminf(x * x, 49.0f);  // beyond this the polynomial turns back
  return tanh(x * fmaf(square, fmaf(square, -3.5151679e-4f, 3.7005646e-2f), 0.79750788f));
}
KILN_INLINE float erf(float x) { return scaled_erf(x * 1.41421356f); }
KILN_INLINE float gelu(float x) { return fmaf(scaled_erf(x), 0.5f * x, 0.5f * x); }

}  // namespace kiln::device::fast
