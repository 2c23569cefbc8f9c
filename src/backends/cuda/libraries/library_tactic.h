// NVIDIA's libraries as optional tactics. They fuse nothing, so they win only where kiln's own kernels fit
// badly. Each applies if kiln was built with its headers and the library is installed.
#pragma once

#include "backends/cuda/family.h"

namespace kiln::cuda {

std::vector<Proposal> cudnn_conv(const Problem& problem);
std::vector<Proposal> cublas_matmul(const Problem& problem);

/// Scratch memory that a library may use.
inline constexpr i64 kLibraryScratchBytes = i64{32} << 20;

/// Whether the anchor has 16-bit floats throughout, and enough work to make up for a second kernel.
bool is_worth_a_library(const Problem& problem);

/// The sizes of an operand, or its strides, at the typical sizes.
Extents typical_extents(const Problem& problem, const Shape& dims);

/// `call` gets two more addresses: the scratch memory, and a place for the anchor's result, dense in `order`.
/// A map then runs the epilogue. The proposal serves only the typical sizes.
std::vector<Proposal> propose_library_call(const Problem& problem, std::string name, LibraryCall call,
                                           const Extents& order);

}  // namespace kiln::cuda
