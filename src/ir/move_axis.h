#pragma once

#include "ir/builder.h"

namespace kiln {

/// A transpose in which the other axes keep their order. Negative axes count from the end.
Value move_axis(Builder& b, Value x, int from, int to);

}  // namespace kiln
