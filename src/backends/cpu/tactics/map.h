#pragma once

#include "backends/cpu/tactics/tactic.h"

namespace kiln::cpu {

/// (x): x, from a kernel of its own, so that the work that makes it is not fused into its readers.
extern const OpDef kSeparate;

/// Adds the code of another program over the same shape, and gives the position of its result.
int append(Program& program, const Program& other);

}  // namespace kiln::cpu
