#pragma once

#include "ir/builder.h"

namespace kiln {

/// Repeats each element along an axis `block` times, up to a size: a scale for each block of codes.
Value spread_blocks(Builder& b, Value x, int axis, i64 block, const Dim& size);

}  // namespace kiln
