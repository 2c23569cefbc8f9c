#pragma once

#include "passes/rewriter.h"

namespace kiln::cuda {

/// Writes out a small loop of a fixed number of trips, so that it joins the CUDA graph around it. The host
/// would otherwise launch each trip, which takes longer than a small kernel does.
passes::Replacement unroll_loop(passes::Rewriter& rw, const Node& node);

}  // namespace kiln::cuda
