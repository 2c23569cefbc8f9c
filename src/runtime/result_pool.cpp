#include "runtime/result_pool.h"

#include <atomic>
#include <utility>

namespace kiln::runtime {

Tensor ResultPool::take(DType dtype, Extents shape) {
  // The C library keeps smaller blocks itself.
  constexpr std::size_t kLeastBytes = 128 << 10;
  const std::size_t bytes = Tensor(dtype, shape, nullptr).bytes();
  if (bytes < kLeastBytes) return {dtype, std::move(shape)};
  for (const Tensor& earlier : recent_) {
    if (earlier.storage().use_count() != 1 || earlier.bytes() < bytes || earlier.bytes() > 2 * bytes)
      continue;
    std::atomic_thread_fence(std::memory_order_acquire);  // another thread may have been its last reader
    return {dtype, std::move(shape), earlier.storage()};
  }
  recent_[1] = std::exchange(recent_[0], Tensor(dtype, std::move(shape)));
  return recent_[0];
}

}  // namespace kiln::runtime
