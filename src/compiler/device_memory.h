#pragma once

#include <algorithm>
#include <memory>

#include "compiler/backend.h"

namespace kiln::compiler {

/// The alignment of Backend::allocate(), which the parts of an allocation keep.
inline constexpr i64 kAllocationAlignment = 256;

inline void* offset_by(void* address, i64 bytes) { return static_cast<std::byte*>(address) + bytes; }

inline bool is_aligned(const void* address, i64 alignment = kBufferAlignment) {
  return reinterpret_cast<std::uintptr_t>(address) % alignment == 0;
}

/// Refuses a count that no device could hold, so that sums of bytes cannot overflow.
inline i64 bytes_for(DType dtype, i64 elements) {
  require(elements <= kMaxExtent, "a value of {} elements is too large for any device", elements);
  return elements * static_cast<i64>(bytes_of(dtype));
}

/// A block of device memory that grows on demand.
class DeviceMemory {
 public:
  /// Never null. If the block has to move, this waits for `queue`, and only the first `kept` bytes come
  /// along.
  void* reserve(const Backend& backend, Queue& queue, i64 bytes, i64 kept = 0) {
    if (block_ && bytes <= capacity_) return block_.get();
    // Sizes that creep up, as they do in decoding, must not reallocate every time.
    const i64 capacity = round_up(std::max({bytes, capacity_ + capacity_ / 2, i64{1}}), kAllocationAlignment);
    if (block_ && kept == 0) {
      queue.wait();
      *this = {};
    }
    std::shared_ptr<void> larger = backend.allocate(capacity);
    if (kept > 0) {
      queue.copy(larger.get(), block_.get(), kept);
      queue.wait();
    }
    block_ = std::move(larger);
    capacity_ = capacity;
    return block_.get();
  }

  void* address() const { return block_.get(); }
  i64 capacity() const { return capacity_; }

 private:
  std::shared_ptr<void> block_;
  i64 capacity_ = 0;
};

}  // namespace kiln::compiler
