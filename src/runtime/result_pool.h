#pragma once

#include <array>

#include "kiln/tensor.h"

namespace kiln::runtime {

/// Host tensors for one output of successive runs. New memory costs more in page faults than in writing, so a
/// large result takes that of an earlier one which the caller has dropped.
class ResultPool {
 public:
  Tensor take(DType dtype, Extents shape);

 private:
  /// Two, since a caller usually holds the last result until it has the next.
  std::array<Tensor, 2> recent_;
};

}  // namespace kiln::runtime
