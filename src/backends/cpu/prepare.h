#pragma once

#include "ir/graph.h"

namespace kiln::cpu {

/// See Backend::prepare. f16 and bf16 values become f32, unless `emulate_narrow` keeps them as a GPU would.
Graph prepare(const Graph& graph, bool emulate_narrow);

}  // namespace kiln::cpu
