#include "kiln/tensor.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "base/dispatch.h"
#include "base/error.h"

namespace kiln {
namespace {

constexpr std::size_t kAlignment = 64;

/// Filling a large tensor costs more in page faults than in writing, unless its pages are huge.
void* allocate(std::size_t bytes) {
  constexpr std::size_t kHugePage = std::size_t{2} << 20;
  if (bytes < 2 * kHugePage) return std::aligned_alloc(kAlignment, (bytes / kAlignment + 1) * kAlignment);
  void* memory = std::aligned_alloc(kHugePage, (bytes / kHugePage + 1) * kHugePage);
  if (memory) madvise(memory, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  return memory;
}

/// The other sizes of an empty tensor are limited too, since its strides are their products.
i64 count_elements(const Extents& shape) {
  constexpr i64 kMost = i64{1} << 56;
  i64 count = 1;
  for (const i64 extent : shape) {
    require(extent >= 0, "shape {} has a negative size", shape);
    require(!__builtin_mul_overflow(count, std::max<i64>(extent, 1), &count) && count < kMost,
            "shape {} is too large", shape);
  }
  return std::ranges::count(shape, 0) > 0 ? 0 : count;
}

template <class T>
Tensor copy_of(DType dtype, Extents shape, const std::vector<T>& values) {
  Tensor tensor(dtype, std::move(shape));
  require(tensor.size() == values.size(), "{} values do not fill shape {}", values.size(), tensor.shape());
  std::ranges::copy(values, tensor.elements<T>().begin());
  return tensor;
}

template <class From, class To>
void convert_elements(From /*from*/, const Tensor& source, To /*to*/, const Tensor& result) {
  std::ranges::transform(source.elements<const From>(), result.elements<To>().begin(),
                         [](From value) { return convert<To>(widen(value)); });
}

}  // namespace

Tensor::Tensor(DType dtype, Extents shape) : Tensor(dtype, std::move(shape), nullptr) {
  data_.reset(allocate(bytes()), std::free);
  require(data_ != nullptr, "out of host memory: a tensor of shape {} needs {} bytes", shape_, bytes());
}

Tensor::Tensor(DType dtype, Extents shape, std::shared_ptr<void> data)
    : dtype_(dtype), shape_(std::move(shape)), size_(count_elements(shape_)), data_(std::move(data)) {}

Tensor Tensor::zeros(DType dtype, Extents shape) {
  Tensor tensor(dtype, std::move(shape));
  std::memset(tensor.data(), 0, tensor.bytes());
  return tensor;
}

Tensor Tensor::of(DType dtype, Extents shape, const std::vector<double>& values) {
  return copy_of(DType::F64, std::move(shape), values).converted(dtype);
}

Tensor Tensor::of_integers(DType dtype, Extents shape, const std::vector<i64>& values) {
  return copy_of(DType::I64, std::move(shape), values).converted(dtype);
}

Tensor Tensor::reshaped(Extents shape) const {
  Tensor result(dtype_, std::move(shape), data_);
  require(result.size_ == size_, "shape {} cannot be reshaped to {}", shape_, result.shape_);
  return result;
}

Tensor Tensor::converted(DType dtype) const {
  if (dtype == dtype_) return *this;
  // Going through the compute types keeps the number of conversion loops small.
  const DType source_compute = compute_type(dtype_);
  const DType result_compute = compute_type(dtype);
  if (source_compute != dtype_ && source_compute != dtype) return converted(source_compute).converted(dtype);
  if (result_compute != dtype && result_compute != dtype_) return converted(result_compute).converted(dtype);

  Tensor result(dtype, shape_);
  if (source_compute != dtype_) {
    dispatch(dtype_, [&](auto from) { convert_elements(from, *this, widen(from), result); });
  } else if (result_compute != dtype) {
    dispatch(dtype, [&](auto to) { convert_elements(widen(to), *this, to, result); });
  } else {
    dispatch_native(dtype_, [&](auto from) {
      dispatch_native(dtype, [&](auto to) { convert_elements(from, *this, to, result); });
    });
  }
  return result;
}

std::vector<double> Tensor::to_doubles() const {
  const Tensor wide = converted(DType::F64);
  return {wide.elements<double>().begin(), wide.elements<double>().end()};
}

std::vector<i64> Tensor::to_integers() const {
  const Tensor wide = converted(DType::I64);
  return {wide.elements<i64>().begin(), wide.elements<i64>().end()};
}

}  // namespace kiln
