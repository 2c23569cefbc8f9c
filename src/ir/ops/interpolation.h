// What resizing and grid sampling share: reading a tensor between its elements.
#pragma once

#include <string_view>
#include <vector>

#include "ir/builder.h"

namespace kiln::ops {

/// One of the elements along an axis that contribute to a result. A missing weight is 1.
struct Tap {
  Value index;
  Value weight;
};

/// The weight that "linear" or "cubic" interpolation gives an element at that distance, which is not
/// negative.
Value filter_weight(Builder& b, std::string_view mode, Value distance, double cubic_a);

/// The two or four elements around `position`. Their indices are whole floats, and may lie outside the axis.
std::vector<Tap> taps_around(Builder& b, std::string_view mode, Value position, double cubic_a);

/// A whole float as an index into an axis of that size, whatever its value.
Value clamped_index(Builder& b, Value whole, const Dim& size);

/// The taps of one axis of a resize, each with size 1 along the other axes. None if the axis is unchanged, or
/// if antialiasing widens its filter.
std::vector<Tap> resize_taps(Builder& b, const Node& resize, int axis);

/// For a linear or cubic axis whose filter is not widened, as taps_around() gives them.
std::vector<Tap> unclamped_resize_taps(Builder& b, const Node& resize, int axis);
/// Whether the definition works out that axis's indices in integers.
bool resizes_by_phase(const Node& resize, int axis);

/// The sum over every choice of one tap from each axis of x, in the type of the weights.
Value weighted_sum(Builder& b, Value x, const std::vector<std::vector<Tap>>& axes);

}  // namespace kiln::ops
