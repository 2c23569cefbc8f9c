// The shapes that an engine accepts and is tuned for.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "kiln/tensor.h"

namespace kiln {

/// As on the command line: 1x3x64x64, or "scalar". A negative size is shown as ?.
std::string shape_text(const Extents& shape);
/// Throws Error unless `text` is a shape in that form.
Extents parse_shape(std::string_view text);

/// Inclusive limits and the usual case, for each axis of a shape or each element of a tensor.
struct ExtentRange {
  Extents min, opt, max;

  /// Reads SHAPE, MIN:MAX (tuned for MAX) or MIN:OPT:MAX.
  static ExtentRange parse(std::string_view text);

  bool contains(const Extents& extents) const;
  bool operator==(const ExtentRange&) const = default;
};

/// As on the command line: 1x3x64x64:1x3x720x1280:1x3x1080x1920, or one shape if all three are equal.
std::string format_as(const ExtentRange& range);

/// Ranges by the name of the input. An input that has none takes any size.
struct Profile {
  std::map<std::string, ExtentRange> shapes;
  /// For integer inputs whose values give sizes.
  std::map<std::string, ExtentRange> values;
};

}  // namespace kiln
