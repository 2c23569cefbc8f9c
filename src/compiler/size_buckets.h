// The sizes that a build tunes for, beyond those that it is given.
#pragma once

#include "compiler/tuner.h"

namespace kiln::compiler {

/// Adds sizes between the typical one and each of the others, since what wins at both ends of a wide range
/// may be several times too slow in its middle.
void fill_gaps(const Graph& graph, TuningSizes& sizes);

/// Where inputs take any size, adds a few that are far from the typical one, for the cost model to choose
/// kernels for. On a GPU, those that suit a batch of one are several times too slow for a large batch.
void add_likely_sizes(const Graph& graph, TuningSizes& sizes);

}  // namespace kiln::compiler
