#pragma once

#include "compiler/program.h"

namespace kiln::cuda {

/// An epilogue cut in two at one value, for a kernel that rearranges its results on the way.
struct SplitEpilogue {
  Program early;  ///< over one axis alone; its result is the value at the cut
  Program late;   ///< over the whole shape; its anchor is that value
  DType staged;   ///< holds the value between them: its own type if that has 16 bits, else f32
  bool narrowed;  ///< rounding to `staged` may overflow, which must be reported
};

/// Puts as much as it can in `early`, but prefers a cut of 16 bits.
SplitEpilogue split_epilogue(const Program& epilogue, int axis);

}  // namespace kiln::cuda
