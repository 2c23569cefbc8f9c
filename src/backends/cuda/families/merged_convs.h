#pragma once

#include "backends/cuda/target.h"
#include "passes/rewriter.h"

namespace kiln::cuda {

/// A convolution and a pointwise one after it, with at most a bias between them, are one dense convolution.
/// That is more arithmetic if the first is depthwise, but narrow layers have it to spare: their time goes on
/// memory.
passes::Rule merge_pointwise_conv(const Target& target);

}  // namespace kiln::cuda
