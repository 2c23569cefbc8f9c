#pragma once

#include "compiler/plan.h"

namespace kiln::compiler {

/// Constants of at most this many elements stay readable by the host after upload_weights().
inline constexpr i64 kMostHostElements = 64;

/// Puts on the device, once each, the constants that the plan's kernels read, and lets go of the plan's own
/// copies in host memory.
void upload_weights(Plan& plan, const Backend& backend);

}  // namespace kiln::compiler
