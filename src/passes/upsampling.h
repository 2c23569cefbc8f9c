#pragma once

#include "ir/builder.h"

namespace kiln::passes {

/// A dense 2-D convolution of a picture whose pixels were repeated is a transposed convolution of the small
/// picture, with sums of its taps, and so fewer of them. Null for any other node.
Value without_upsampling(Builder& b, const Node& conv);

}  // namespace kiln::passes
