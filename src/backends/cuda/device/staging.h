#pragma once

#include <vector>

#include "backends/cuda/device/gpu.h"

namespace kiln::cuda {

/// Large copies of pageable host memory. The driver moves it through page-locked memory on one core, at a
/// quarter of the bus's speed; this does the same on several. The stream's context must be current.
class Staging {
 public:
  /// Below this, waking threads costs more than they save.
  static constexpr std::size_t kLeastBytes = std::size_t{2} << 20;

  /// Returns when `from` has been read.
  void upload(CUstream stream, void* to, const void* from, std::size_t bytes);
  /// Returns when `to` has been written.
  void download(CUstream stream, void* to, const void* from, std::size_t bytes);

 private:
  static constexpr std::size_t kChunkBytes = std::size_t{2} << 20;
  /// The device works on the others while the host works on one.
  static constexpr std::size_t kChunks = 3;

  struct Chunk {
    Owned<void*> memory = new_pinned(kChunkBytes);
    Owned<CUevent> copied = new_event();
  };

  /// The one through which that byte passes, once the device has done with it.
  const Chunk& idle_chunk(std::size_t at);

  std::vector<Chunk> chunks_;
};

}  // namespace kiln::cuda
