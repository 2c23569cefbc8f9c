#pragma once

#include "base/elements.h"
#include "base/error.h"
#include "kiln/dtype.h"

// Each element type: its enumerator, the type that stores it, and its bits.
#define KILN_NATIVE_DTYPES(X) \
  X(Bool, bool, 8)            \
  X(I8, i8, 8)                \
  X(I16, i16, 16)             \
  X(I32, i32, 32)             \
  X(I64, i64, 64)             \
  X(U8, u8, 8)                \
  X(U16, u16, 16)             \
  X(U32, u32, 32)             \
  X(U64, u64, 64)             \
  X(F32, f32, 32)             \
  X(F64, f64, 64)
#define KILN_DTYPES(X)         \
  KILN_NATIVE_DTYPES(X)        \
  X(I2, i2, 2)                 \
  X(I4, i4, 4)                 \
  X(U2, u2, 2)                 \
  X(U4, u4, 4)                 \
  X(F4E2M1, f4e2m1, 4)         \
  X(F8E4M3, f8e4m3, 8)         \
  X(F8E4M3FNUZ, f8e4m3fnuz, 8) \
  X(F8E5M2, f8e5m2, 8)         \
  X(F8E5M2FNUZ, f8e5m2fnuz, 8) \
  X(F8E8M0, f8e8m0, 8)         \
  X(F16, f16, 16)              \
  X(BF16, bf16, 16)

namespace kiln {

/// The type in which arithmetic on `dtype` is done: f32 for the small floats, a byte for the small integers.
DType compute_type(DType dtype);

constexpr bool is_half(DType dtype) { return dtype == DType::F16 || dtype == DType::BF16; }

#define KILN_DISPATCH_CASE(enumerator, Stored, bits) \
  case DType::enumerator: return visit(Stored{});

/// Calls `visit` with a value of the C++ type that stores `dtype`.
template <class Visitor>
decltype(auto) dispatch(DType dtype, Visitor&& visit) {
  switch (dtype) { KILN_DTYPES(KILN_DISPATCH_CASE) }
  internal_error("element type {} does not exist", static_cast<int>(dtype));
}

/// The same for a type that is its own compute type.
template <class Visitor>
decltype(auto) dispatch_native(DType dtype, Visitor&& visit) {
  switch (dtype) {
    KILN_NATIVE_DTYPES(KILN_DISPATCH_CASE)
    default: internal_error("{} is not a compute type", dtype);
  }
}

#undef KILN_DISPATCH_CASE

}  // namespace kiln
