// Linear and cubic resizing of images whose channels are last, as they are after a convolution.
#pragma once

#include "backends/cpu/tactics/tactic.h"
#include "passes/rewriter.h"

namespace kiln::cpu {

/// (x[n, c, h, w], row indices, row weights, column indices, column weights): a sum of rows and columns of x.
/// Each table has a row for each row or column of the result, and a column for each of its 2 or 4 taps.
extern const OpDef kInterpolate;
extern const Tactic kInterpolateTactic;

/// Whether it is a resize of both axes of an image, which kInterpolate may suit.
bool interpolates_image(const Node& node);

/// Replaces those whose channels will be last. The executor is quicker on planes.
Graph use_interpolation_kernels(const Graph& graph);

}  // namespace kiln::cpu
