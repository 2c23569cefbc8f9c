#pragma once

#include <map>
#include <string>
#include <utility>

#include "kiln/engine.h"

namespace kiln::tools {

/// Inclusive limits.
using ValueRange = std::pair<double, double>;

/// Reads LOW:HIGH, or one number for both.
ValueRange parse_value_range(std::string_view text);

struct RandomOptions {
  /// By input. The others take the shape that the engine is tuned for.
  std::map<std::string, Extents> shapes;
  /// By input. By default floats lie in `floats`, indices within their tables and bytes in 0..255; masks and
  /// all other integers are ones.
  std::map<std::string, ValueRange> ranges;
  ValueRange floats = {0, 1};
  int profile = 0;
};

/// Makes up valid values for the inputs that are missing: the same ones on every call, but a different
/// sequence for each input.
void add_random_inputs(Inputs& inputs, const Engine& engine, const RandomOptions& options);

}  // namespace kiln::tools
