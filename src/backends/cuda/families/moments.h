// Norms as a pass that only measures, and a rescaling that is left to whatever reads the result.
#pragma once

#include "backends/cuda/family.h"

namespace kiln::cuda {

/// What a norm with those attributes multiplies each row of x[m, k] by, as f32[m, 1].
Value row_factors(Builder& b, Value x, const Node& norm);

/// A group norm is spelled as a norm of a picture reshaped to [image, group, rest]. Among convolutions the
/// picture has channels last, so a group lies scattered over it. Measuring each channel reads it in order
/// instead.
std::optional<Value> group_norm_by_channels(Builder& b, const Node& norm, const Target& target);

}  // namespace kiln::cuda
