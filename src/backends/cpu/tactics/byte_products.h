// The rewrites that bring products of 8-bit integers to oneDNN, or else to exact wider arithmetic.
#pragma once

#include "ir/graph.h"

namespace kiln::cpu {

/// Lowers quantised layers too. Without VNNI those stay in floats, since oneDNN's sums would saturate.
Graph prepare_byte_products(const Graph& graph);

}  // namespace kiln::cpu
