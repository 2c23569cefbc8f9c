#include "backends/cuda/tile_copies.h"

namespace kiln::cuda {

bool has_aligned_lines(const Strided& array, const Shape& shape, int axis, DType dtype) {
  const i64 piece = kPieceBytes / static_cast<i64>(bytes_of(dtype));
  for (int other = 0; other < shape.size(); ++other) {
    const Dim& stride = array.strides[other];
    const bool fits = other == axis ? stride == 1 || shape[axis] == 1
                                    : proves_multiple(stride, piece) && proves_less_equal(0, stride);
    if (!fits) return false;
  }
  return proves_multiple(array.offset, piece);
}

bool repeats_elements(const Strided& array, const Shape& shape) {
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (array.strides[axis] == 0 && shape[axis].bounds().high > 1) return true;
  }
  return false;
}

TensorMap swizzled_map(DType dtype, const Address& address, const Shape& sizes, const Shape& strides,
                       int row_bytes) {
  TensorMap map{.dtype = dtype,
                .address = address,
                .sizes = sizes,
                .swizzle_bytes = row_bytes,
                .round_to_tf32 = dtype == DType::F32};
  Dim span = round_up(sizes[0] * bytes_of(dtype), Dim(kPieceBytes));
  for (std::size_t axis = 1; axis < sizes.size(); ++axis) {
    const Dim& stride = strides[axis - 1];
    if (stride == 0) map.sizes[axis] = 1;
    map.byte_strides.push_back(stride == 0 ? span : stride * bytes_of(dtype));
    span = map.byte_strides.back() * map.sizes[axis];
  }
  return map;
}

TensorMap picture_map(const Region& region, const Strided& array, const Shape& shape, int row_bytes) {
  return swizzled_map(region.buffers[array.buffer].dtype, Address::of(region, array),
                      {shape[1], shape[3], shape[2], shape[0]},
                      {array.strides[3], array.strides[2], array.strides[0]}, row_bytes);
}

}  // namespace kiln::cuda
