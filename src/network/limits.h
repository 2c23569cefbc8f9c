// Bounds on what a model may ask of lowering, far above what real ones do. docs/limits.md lists them.
#pragma once

#include <string_view>

#include "base/elements.h"
#include "base/error.h"

namespace kiln::network {

inline constexpr i64 kMostAxes = 64;
/// Of branches, loop bodies and calls of functions, together.
inline constexpr i64 kDeepestNesting = 100;
/// Counting each call of a function and each trip of an unrolled loop.
inline constexpr i64 kMostLayers = 250'000;
/// That those become, in all graphs together.
inline constexpr i64 kMostOperations = 1'000'000;
/// In a list of sizes or a sequence, and of whatever else a number in a model has lowering repeat.
inline constexpr i64 kMostParts = 16'384;

/// Unlike other errors, it ends lowering at once: trying the remaining layers is what would take too long.
class OverLimit : public Error {
 public:
  using Error::Error;
};

/// Gives `count` back.
inline i64 at_most(i64 limit, i64 count, std::string_view what) {
  if (count > limit) throw OverLimit(fmt::format("{} is {}, and kiln's limit is {}", what, count, limit));
  return count;
}

}  // namespace kiln::network
