#pragma once

#include <memory>
#include <string>

#include "kiln/no_device.h"
#include "kiln/tensor.h"

namespace kiln {

class Backend;

/// A dense row-major array in a device's memory, which for the CPU is host memory.
struct DeviceTensor {
  DType dtype = DType::F32;
  Extents shape;
  void* data = nullptr;
  /// Keeps `data` alive. If it is empty, the caller does.
  std::shared_ptr<void> owner;

  std::size_t bytes() const;
};

/// The CPU or one GPU. Copies refer to the same device.
class Device {
 public:
  /// "cpu", "cuda", "cuda:N", or "auto" for a GPU if there is one and else the CPU. Throws an Error with the
  /// remedy if the device cannot be used.
  explicit Device(const std::string& request = "auto");

  /// "cpu" or "cuda:N".
  std::string name() const;
  /// The make and model.
  const std::string& description() const;
  bool is_gpu() const;
  int index() const { return index_; }

  /// The elements are not initialised.
  DeviceTensor allocate(DType dtype, Extents shape) const;
  /// Both wait until the copy is complete.
  DeviceTensor upload(const Tensor& tensor) const;
  Tensor download(const DeviceTensor& tensor) const;

 private:
  friend struct Access;
  Device(std::shared_ptr<const Backend> backend, const std::string& request);
  void copy(void* to, const void* from, std::size_t bytes) const;

  std::shared_ptr<const Backend> backend_;
  int index_ = 0;
};

}  // namespace kiln
