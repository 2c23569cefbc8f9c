#pragma once

#include "compiler/program.h"

namespace kiln::cuda {

/// An epilogue cut in two at one value, for a kernel that rearranges its results on the way.
struct SplitEpilogue {
  Program early;  ///< over one axis alone; its result is the value at the cut
  Program late;   ///< over the whole shape; its anchor is that value
  DType staged;   ///< holds the value between them: f32, a 16-bit float, or codes
  bool narrowed;  ///< rounding to `staged` may overflow, which must be reported
};

/// Puts as much as it can in `early`, but prefers a narrow cut. For codes, `early` gives the float that is to
/// be rounded. Nothing if the anchor is stored as it is, in integers.
std::optional<SplitEpilogue> split_epilogue(const Program& epilogue, int axis);

}  // namespace kiln::cuda
