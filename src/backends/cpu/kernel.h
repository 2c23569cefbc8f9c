#pragma once

#include <atomic>
#include <functional>
#include <span>

#include "compiler/backend.h"

namespace kiln::cpu {

/// The addresses of one launch.
struct Call {
  std::span<void* const> buffers;
  void* workspace = nullptr;
  std::atomic<u32>* fault_word = nullptr;
  u32 id = 0;

  /// The first fault stays, since it may be the cause of later ones.
  void report(Fault fault) const {
    u32 none = 0;
    fault_word->compare_exchange_strong(none, id << kFaultBits | static_cast<u32>(fault));
  }
};

/// A kernel's work at certain sizes, with every Dim evaluated. It refers to the kernel.
using Task = std::function<void(const Call&)>;

class HostKernel : public Kernel, public std::enable_shared_from_this<HostKernel> {
 public:
  virtual Task bind(const Bindings& sizes) const = 0;
  bool reads(int buffer) const override { return buffer != unread_buffer_; }

 protected:
  /// Of weights that the kernel has a copy of.
  int unread_buffer_ = -1;
};

using KernelPtr = std::shared_ptr<const HostKernel>;

/// An operand or result in memory, at certain sizes.
struct Array {
  int buffer = -1;
  i64 offset = 0;
  Extents strides;

  Array() = default;
  Array(const Strided& place, const Bindings& sizes)
      : buffer(place.buffer), offset(place.offset.evaluate(sizes)), strides(evaluate(place.strides, sizes)) {}

  f32* floats(const Call& call) const { return static_cast<f32*>(call.buffers[buffer]) + offset; }
};

}  // namespace kiln::cpu
