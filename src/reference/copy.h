// Fast rearrangement of elements in host memory, on the calling thread.
#pragma once

#include <cstddef>

#include "base/elements.h"
#include "kiln/tensor.h"

namespace kiln::reference {

/// Row-major, in elements.
Extents strides_of(const Extents& shape);

/// Elements of a tensor: the one at index i lies at offset + sum(i * strides). Strides may be 0 or negative.
struct Strided {
  Tensor tensor;
  Extents strides = strides_of(tensor.shape());
  i64 offset = 0;
};

/// Copies an array of `shape` between tensors of one element width.
void strided_copy(const Extents& shape, const Strided& from, const Strided& to);

/// The array as a new dense tensor.
Tensor gathered(const Extents& shape, const Strided& from);

/// Axis i of the result is axis perm[i] of x.
Tensor transposed(const Tensor& x, const Extents& perm);

/// A tensor of `shape` that holds x from index `before` on, and the scalar `fill` elsewhere.
Tensor padded(const Tensor& x, const Extents& shape, const Extents& before, const Tensor& fill);

}  // namespace kiln::reference
