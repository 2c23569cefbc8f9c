// The plain kernel for matmul and conv: f32 (or wider, or integer) multiply-adds on shared-memory tiles. It
// reads its operands through their programs, so it takes any strides, types, ranks and groups.
#pragma once

#include "backends/cuda/family.h"

namespace kiln::cuda {

/// Each proposes its region's plain candidate, and faster forms of the same kernel.
std::vector<Proposal> plain_matmul(const Problem& problem);
std::vector<Proposal> plain_conv(const Problem& problem);

}  // namespace kiln::cuda
