// Loops over 8-bit codes and their sums.
#pragma once

#include <span>

#include "base/elements.h"
#include "kiln/dtype.h"

namespace kiln::cpu::simd {

/// A matrix of f32, u8 or i8 whose rows are contiguous.
struct TypedMatrix {
  void* data = nullptr;
  DType dtype = DType::F32;
  i64 pitch = 0;
};

/// One thing that happens to a value x. `factors` and `shifts` have an entry for each column.
struct SumStage {
  enum class Kind : u8 {
    Affine,    ///< x * factors + shifts
    AddArray,  ///< x + array * factors
    Slopes,    ///< x * factors, if x is negative
    Clamp,     ///< to low..high
    Round,
    NanToZero,
  };
  Kind kind;
  const f32* factors = nullptr;
  const f32* shifts = nullptr;
  TypedMatrix array;
  f32 low = 0, high = 0;
};

struct Requantization {
  const i32* sums;  ///< dense
  i64 columns;
  const i32* excess;  ///< for each column, what is first taken from the sums; may be null
  std::span<const SumStage> stages;
  /// May be the sums' own memory. A value that is not NaN becomes the nearest byte.
  TypedMatrix result;
};

/// Takes each sum through all stages in registers. The sums and the result start at row `first_row` of the
/// stages' arrays.
void requantize(const Requantization& work, i64 first_row, i64 rows);

/// For each of `count` positions, the greatest of the sources' u8 or i8 elements, or the least code if there
/// are no sources.
void greatest_codes(void* out, std::span<const u8* const> sources, i64 count, DType dtype);

}  // namespace kiln::cpu::simd
