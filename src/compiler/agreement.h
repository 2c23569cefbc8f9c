// Whether two kernels computed the same thing, up to rounding.
#pragma once

#include <string>

#include "compiler/region.h"

namespace kiln::compiler {

/// Every byte of a buffer has this value before a kernel under test writes to it.
inline constexpr u8 kUnwrittenByte = 0xff;

struct Agreement {
  /// The root mean square of the differences, relative to that of the expected values.
  double error = 0;
  /// What is wrong; empty if nothing is.
  std::string objection;
};

/// Compares the same elements of one of the region's buffers, as two kernels left them.
Agreement compare_results(const Region& region, const Tensor& got, const Tensor& expected);

}  // namespace kiln::compiler
