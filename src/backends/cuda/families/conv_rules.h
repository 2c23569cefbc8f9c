// Rewrites that give convolutions the shapes that tensor cores like.
#pragma once

#include "backends/cuda/family.h"

namespace kiln::cuda {

/// A strided convolution of few channels becomes one of stride 1 whose input has the pixels of each stride as
/// channels. A picture's three channels then fill the depth of a product.
std::optional<Value> strides_to_channels(Builder& b, const Node& conv, const Target& target);

/// A convolution of a picture enlarged by repeating pixels becomes a transposed convolution of the small
/// picture. Taps that would read the same pixel are added beforehand: 3x3 at twice the size takes 4/9 of the
/// work.
std::optional<Value> absorb_upsampling(Builder& b, const Node& conv, const Target& target);

/// A 3-D convolution of few channels becomes a 2-D one for the tiled kernels: each slice of the result is a
/// picture, whose channels are those of all the slices that its filter reaches.
std::optional<Value> volume_as_pictures(Builder& b, const Node& conv, const Target& target);

}  // namespace kiln::cuda
