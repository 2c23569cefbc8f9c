#pragma once

#include "base/elements.h"
#include "kiln/dtype.h"

namespace kiln::cpu {

/// Writes the first `count` of the positions that sort `length` values of a compute type, as argsort defines
/// them.
void sort_positions(i64* positions, i64 count, const void* values, DType dtype, i64 length, bool descending);

}  // namespace kiln::cpu
