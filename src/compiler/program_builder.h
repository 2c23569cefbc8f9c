// From the nodes that a kernel computes to its Programs.
#pragma once

#include "compiler/fusion.h"

namespace kiln {

// In these programs, `buffer` is a position in the placement's buffers.

/// Gives the elements of an anchor's operand.
Program operand_program(Value operand, const Placement& placement);

/// Computes `root` and stores it in its home. With an anchor, the program runs over the anchor's result.
Program storing_program(Value root, const FusedAnchor* fused, const Placement& placement);

}  // namespace kiln
