#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "kiln/dtype.h"

namespace kiln {

/// The size of each axis.
using Extents = std::vector<std::int64_t>;

/// A dense row-major array in host memory. Copies share their elements.
class Tensor {
 public:
  Tensor() = default;
  /// Allocates elements, aligned to 64 bytes and not initialised.
  Tensor(DType dtype, Extents shape);
  /// Uses memory that `data` keeps alive.
  Tensor(DType dtype, Extents shape, std::shared_ptr<void> data);

  static Tensor zeros(DType dtype, Extents shape);
  /// Rounds each value to `dtype`.
  static Tensor of(DType dtype, Extents shape, const std::vector<double>& values);
  static Tensor of_integers(DType dtype, Extents shape, const std::vector<std::int64_t>& values);

  DType dtype() const { return dtype_; }
  const Extents& shape() const { return shape_; }
  int rank() const { return static_cast<int>(shape_.size()); }
  std::int64_t size() const { return size_; }
  std::size_t bytes() const { return size_ * bytes_of(dtype_); }

  void* data() const { return data_.get(); }
  const std::shared_ptr<void>& storage() const { return data_; }
  template <class T>
  std::span<T> elements() const {
    return {static_cast<T*>(data()), static_cast<std::size_t>(size_)};
  }

  /// The same elements under another shape.
  Tensor reshaped(Extents shape) const;
  /// The elements converted as the `cast` op converts them; this tensor itself if it has that type.
  Tensor converted(DType dtype) const;
  std::vector<double> to_doubles() const;
  std::vector<std::int64_t> to_integers() const;

 private:
  DType dtype_ = DType::F32;
  Extents shape_ = {0};
  std::int64_t size_ = 0;
  std::shared_ptr<void> data_;
};

}  // namespace kiln
