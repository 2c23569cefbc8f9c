// The tactics that the matmul and convolution families share.
#pragma once

#include "backends/cuda/family.h"

namespace kiln::cuda {

/// Hopper's tensor cores, fed by TMA.
std::vector<Proposal> wgmma_product(const Problem& problem);
/// The tensor cores of any card.
std::vector<Proposal> mma_product(const Problem& problem);
/// Plain multiply-adds for a few rows, where only the time to read the weights counts.
std::vector<Proposal> few_rows_product(const Problem& problem);
/// Tensor cores for a few rows and coded weights, with neither staged in shared memory.
std::vector<Proposal> streamed_product(const Problem& problem);

/// Where the epilogue would scatter its stores, leaves it to a map.
std::vector<Proposal> product_then_map(const Problem& problem);

}  // namespace kiln::cuda
