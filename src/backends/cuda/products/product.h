// A matmul or a convolution, as the one problem that the kernels solve:
// results[batch, m, n] = a[batch, m, k] * b[batch, k, n].
#pragma once

#include <optional>

#include "backends/cuda/family.h"
#include "backends/cuda/tile_copies.h"

namespace kiln::cuda {

/// Whether tensor cores may multiply the operands of a matmul, convolution or attention.
bool runs_on_tensor_cores(const Node& node, const Target& target);
/// Whether a product of 8-bit operands should stay so, and not run in floats.
bool gains_from_codes(const Node& product, const Target& target);

/// Whether a convolution only mixes the channels of each pixel.
bool is_pointwise(const Node& conv);

/// Whether the weights are floats as they are stored, and not dequantised while running.
bool is_plain_weights(Value weights);

/// The stride of axes first to end - 1 taken as one axis, if they have one.
std::optional<Dim> merged_stride(const Strided& array, const Shape& shape, int first, int end);

/// For the families of matmuls. Rows go along k; those of a right operand of 16 bits may go along n, and
/// weights are packed from any layout.
OperandNeed matmul_need(const Node& node, int operand, const Target& target);
Extents matmul_order(const Node& node);

/// A batch of matrices with contiguous rows. Strides count elements.
struct Matrices {
  Address address;
  Dim pitch, inner_stride, outer_stride;
};

/// A right operand that is known when the engine is built, and so can be packed.
struct Weights {
  int buffer = -1;
  i64 offset = 0, column_stride = 0, depth_stride = 0;
  Extents tap_offsets{0};
  /// Each batch entry is made of this many groups, along the diagonal of its matrix.
  i64 merged_groups = 1;
};

/// What makes floats of weights that are codes: see kCodedMatmul.
struct Coding {
  int bits = 0;
  /// The elements along k that share a scale and a zero point.
  i64 block = 0;
  /// Their depth counts blocks.
  Weights scales, zeros;
  /// False if every scale is 1.
  bool scaled = true;
};

/// A convolution's spatial axes; there are two or three.
struct Sliding {
  Window window;
  Shape sizes, pitches, places;
  Extents taps;
  Dim images;

  int rank() const { return static_cast<int>(taps.size()); }
};

struct Product {
  /// Of each operand, as tensor cores get it.
  DType dtype = DType::F16, right_dtype = DType::F16;
  Dim outer_batch = 1, inner_batch = 1, m, n;
  /// Along k, for each tap.
  Dim depth;
  /// Empty if the left operand cannot be copied in pieces. With `sliding`, a row is an image.
  std::optional<Matrices> a;
  /// The left operand over [batch, m, k], unless there is `sliding`.
  Program rows;
  /// One of these two is given.
  std::optional<Weights> weights;
  std::optional<Matrices> b;
  /// Of every four weights along k, two are zero.
  bool sparse = false;
  std::optional<Coding> coding;
  /// The rows of b go along n, not along k.
  bool transposed = false;
  std::optional<Sliding> sliding;
  /// See kGatedMatmul and kNormalizedMatmul.
  std::optional<Matrices> gate;
  bool normalized = false, centered = false;
  float epsilon = 0;
  /// Over [batch, m, n].
  Program epilogue;
  /// There is something to add up, and 32 bits count the rows, the columns and the depth.
  Dim guard = 1;

  /// Empty if the right operand is in no form that a kernel reads.
  static std::optional<Product> of(const Problem& problem);

  Dim batch() const { return outer_batch * inner_batch; }
  i64 taps() const { return weights ? std::ssize(weights->tap_offsets) : 1; }
  i64 element_bytes() const { return static_cast<i64>(bytes_of(dtype)); }
};

}  // namespace kiln::cuda
