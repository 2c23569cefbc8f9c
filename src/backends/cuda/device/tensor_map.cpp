#include "backends/cuda/device/tensor_map.h"

#include <array>

namespace kiln::cuda {
namespace {

constexpr int kMaxRank = 5;

CUtensorMapDataType element_type(const TensorMap& map) {
  if (map.round_to_tf32) return CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
  switch (map.dtype) {
    case DType::F16: return CU_TENSOR_MAP_DATA_TYPE_FLOAT16;
    case DType::BF16: return CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
    case DType::F32: return CU_TENSOR_MAP_DATA_TYPE_FLOAT32;
    default: break;
  }
  switch (bytes_of(map.dtype)) {
    case 1: return CU_TENSOR_MAP_DATA_TYPE_UINT8;
    case 2: return CU_TENSOR_MAP_DATA_TYPE_UINT16;
    case 4: return CU_TENSOR_MAP_DATA_TYPE_UINT32;
    default: return CU_TENSOR_MAP_DATA_TYPE_UINT64;
  }
}

CUtensorMapSwizzle swizzle(int bytes) {
  switch (bytes) {
    case 32: return CU_TENSOR_MAP_SWIZZLE_32B;
    case 64: return CU_TENSOR_MAP_SWIZZLE_64B;
    case 128: return CU_TENSOR_MAP_SWIZZLE_128B;
    default: return CU_TENSOR_MAP_SWIZZLE_NONE;
  }
}

/// Missing entries are 1.
template <class T, class List>
std::array<T, kMaxRank> to_array(const List& list, const Bindings& sizes) {
  ensure(list.size() <= kMaxRank, "a tensor map has {} axes", list.size());
  std::array<T, kMaxRank> values{1, 1, 1, 1, 1};
  for (std::size_t axis = 0; axis < list.size(); ++axis)
    values[axis] = static_cast<T>(Dim(list[axis]).evaluate(sizes));
  return values;
}

/// Drivers up to CUDA 13.1 set a flag that can make copies from an array of under 128 KiB fault.
void correct_small_array(CUtensorMap& encoded, u64 bytes) {
  if (driver_version() <= 13010 && bytes < (u64{128} << 10)) encoded.opaque[1] &= ~(u64{1} << 21);
}

}  // namespace

CUtensorMap encode(const TensorMap& map, void* address, const Bindings& sizes) {
  const auto rank = static_cast<cuuint32_t>(map.sizes.size());
  const auto extents = to_array<cuuint64_t>(map.sizes, sizes);
  const auto strides = to_array<cuuint64_t>(map.byte_strides, sizes);
  const auto steps = to_array<cuuint32_t>(map.steps, sizes);
  CUtensorMap encoded{};
  CUresult result = CUDA_SUCCESS;
  if (map.im2col) {
    result = driver().cuTensorMapEncodeIm2col(
        &encoded, element_type(map), rank, address, extents.data(), strides.data(),
        to_array<int>(map.im2col->lower_corner, sizes).data(),
        to_array<int>(map.im2col->upper_corner, sizes).data(), map.im2col->channels, map.im2col->pixels,
        steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle(map.swizzle_bytes),
        CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  } else {
    result = driver().cuTensorMapEncodeTiled(
        &encoded, element_type(map), rank, address, extents.data(), strides.data(),
        to_array<cuuint32_t>(map.box, sizes).data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
        swizzle(map.swizzle_bytes), CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  }
  if (result != CUDA_SUCCESS) {
    internal_error(
        "the driver refuses a tensor map of {} at {}: sizes {}, strides {}, box {}, steps {}, swizzle {}",
        map.dtype, address, evaluate(map.sizes, sizes), evaluate(map.byte_strides, sizes), map.box, map.steps,
        map.swizzle_bytes);
  }
  u64 bytes = extents[0] * bytes_of(map.dtype);
  for (cuuint32_t axis = 1; axis < rank; ++axis) bytes += (extents[axis] - 1) * strides[axis - 1];
  correct_small_array(encoded, bytes);
  return encoded;
}

}  // namespace kiln::cuda
