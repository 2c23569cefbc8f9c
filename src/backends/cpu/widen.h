#pragma once

#include "ir/graph.h"

namespace kiln::cpu {

/// Makes every f16 and bf16 value f32, but for the ports of graphs and the operands of products on oneDNN.
/// Casts that the model itself asks for still round.
Graph widen_halves(const Graph& graph);

}  // namespace kiln::cpu
