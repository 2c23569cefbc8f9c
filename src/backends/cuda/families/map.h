#pragma once

#include "backends/cuda/families/call_builder.h"

namespace kiln::cuda {

/// Adds a call that runs a program without an anchor.
void add_map_call(CallBuilder& builder, const Problem& problem, const Program& program);

}  // namespace kiln::cuda
