// Elementwise loops for every type. Those that matter to speed come from simd/.
#pragma once

#include "ir/dim.h"
#include "ir/scalar_op.h"

namespace kiln::cpu {

/// Computes `count` contiguous elements from as many of a, b and c as it takes. `out` may be one of them.
using MapLoop = void (*)(void* out, const void* a, const void* b, const void* c, i64 count);
/// Combines each of `rows` contiguous rows into one element. They are not empty.
using FoldLoop = void (*)(void* out, const void* in, i64 rows, i64 length);

/// A unary or binary op, or Select, on operands of a compute type.
MapLoop scalar_loop(ScalarOp op, DType dtype);
/// Between compute types, or between any type and its compute type.
MapLoop convert_loop(DType from, DType to);
/// On i64, as a Dim's atom of that kind.
MapLoop atom_loop(Atom::Kind kind);
FoldLoop fold_loop(ScalarOp combiner, DType dtype);

}  // namespace kiln::cpu
