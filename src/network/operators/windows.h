#pragma once

#include "network/operators/common.h"

namespace kiln::network {

/// The sizes after the batch and the channels.
Shape spatial_shape(Value x);

/// The window that a layer's strides, dilations, pads and auto_pad describe, over a space of that shape.
Window window_of(const Call& call, const Shape& space, const Shape& taps);

/// The convolution that a layer's attributes describe, without its bias.
Value convolve(Builder& b, const Call& call, Value x, Value w);

}  // namespace kiln::network
