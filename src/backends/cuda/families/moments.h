// Norms as a pass that only measures, and a rescaling that is left to whatever reads the result.
#pragma once

#include "backends/cuda/family.h"

namespace kiln::cuda {

/// A kernel that fills factors[1, m] with what a norm multiplies each row of the region's first operand by.
/// The anchor has the norm's {center} and {epsilon}.
Proposal measure_rows(const Problem& problem, const Strided& factors);

/// For an instance norm, and for a group norm, which is spelled as a norm of a picture reshaped to [image,
/// group, rest]. Among convolutions the picture has channels last, so a group lies scattered over it.
/// Measuring each channel reads it in order instead.
std::optional<Value> norm_by_channels(Builder& b, const Node& norm, const Target& target);

}  // namespace kiln::cuda
