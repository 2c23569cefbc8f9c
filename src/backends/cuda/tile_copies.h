// What an array must be like for tiles of it to be copied to shared memory, by cp.async or by TMA.
#pragma once

#include "backends/cuda/launch.h"

namespace kiln::cuda {

/// Such copies move aligned pieces of this many bytes.
inline constexpr i64 kPieceBytes = 16;

/// Whether each line of the array along `axis` is contiguous and starts at a multiple of kPieceBytes.
bool has_aligned_lines(const Strided& array, const Shape& shape, int axis, DType dtype);

/// Whether it is broadcast along some axis, which TMA cannot do.
bool repeats_elements(const Strided& array, const Shape& shape);

/// For tensor cores, with no box yet. Axes are listed fastest first, and `strides` counts elements for each
/// but the first. An axis of stride 0 gets size 1.
TensorMap swizzled_map(DType dtype, const Address& address, const Shape& sizes, const Shape& strides,
                       int row_bytes);
/// The same for a picture [image, channel, y, x] that has its channels last.
TensorMap picture_map(const Region& region, const Strided& array, const Shape& shape, int row_bytes);

}  // namespace kiln::cuda
