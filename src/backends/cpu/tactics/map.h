#pragma once

#include "backends/cpu/tactics/tactic.h"

namespace kiln::cpu {

/// (x): x, from a kernel of its own, so that the work that makes it is not fused into its readers.
extern const OpDef kSeparate;
extern const Tactic kSeparateTactic;

}  // namespace kiln::cpu
