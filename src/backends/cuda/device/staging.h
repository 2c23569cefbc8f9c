#pragma once

#include <array>
#include <vector>

#include "backends/cuda/device/gpu.h"

namespace kiln::cuda {

/// Large copies of pageable host memory. The driver moves it through page-locked memory on one core, at a
/// fraction of the bus's speed; this does the same on several.
class Staging {
 public:
  /// Below this, starting threads costs more than they save.
  static constexpr std::size_t kLeastBytes = std::size_t{4} << 20;

  /// Returns when `from` has been read.
  void upload(const Gpu& gpu, CUstream stream, void* to, const void* from, std::size_t bytes);
  /// Returns when `to` has been written.
  void download(const Gpu& gpu, CUstream stream, void* to, const void* from, std::size_t bytes);

 private:
  static constexpr std::size_t kChunkBytes = std::size_t{1} << 20;

  struct Chunk {
    Owned<void*> memory = new_pinned(kChunkBytes);
    Owned<CUevent> copied = new_event();
  };
  /// The device works on one while the thread works on the other.
  using ChunkPair = std::array<Chunk, 2>;

  /// Calls move(chunks, first byte, end) on several threads, for a share of the bytes each.
  template <class Move>
  void share_out(const Gpu& gpu, std::size_t bytes, Move move);

  std::vector<ChunkPair> chunks_;
};

}  // namespace kiln::cuda
