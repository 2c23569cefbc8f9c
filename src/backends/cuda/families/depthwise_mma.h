#pragma once

#include "backends/cuda/family.h"

namespace kiln::cuda {

/// For a depthwise convolution of 16-bit floats over two axes, with channels last and constant taps.
/// It needs TMA.
std::vector<Proposal> depthwise_mma(const Problem& problem);

}  // namespace kiln::cuda
