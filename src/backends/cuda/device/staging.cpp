#include "backends/cuda/device/staging.h"

#include <algorithm>
#include <cstring>

#include "base/parallel.h"

namespace kiln::cuda {
namespace {

constexpr std::size_t kMostThreads = 8;

}  // namespace

template <class Move>
void Staging::share_out(const Gpu& gpu, std::size_t bytes, Move move) {
  const std::size_t threads =
      std::min({bytes / (2 * kChunkBytes), kMostThreads, static_cast<std::size_t>(available_cores())});
  if (chunks_.size() < threads) chunks_.resize(threads);
  const auto boundary = [&](std::size_t share) {
    return share == threads ? bytes : bytes / threads / 4096 * 4096 * share;
  };
  parallel_jobs(static_cast<i64>(threads), [&](i64 share) {
    const Gpu::Scope scope(gpu);
    move(chunks_[share], boundary(share), boundary(share + 1));
  });
}

void Staging::upload(const Gpu& gpu, CUstream stream, void* to, const void* from, std::size_t bytes) {
  share_out(gpu, bytes, [&](ChunkPair& chunks, std::size_t first, std::size_t end) {
    for (std::size_t at = first; at < end; at += kChunkBytes) {
      const Chunk& chunk = chunks[at / kChunkBytes % 2];
      const std::size_t size = std::min(kChunkBytes, end - at);
      KILN_CUDA(cuEventSynchronize, chunk.copied.get());
      std::memcpy(chunk.memory.get(), static_cast<const std::byte*>(from) + at, size);
      KILN_CUDA(cuMemcpyAsync, as_device_pointer(to) + at, as_device_pointer(chunk.memory.get()), size,
                stream);
      KILN_CUDA(cuEventRecord, chunk.copied.get(), stream);
    }
  });
}

void Staging::download(const Gpu& gpu, CUstream stream, void* to, const void* from, std::size_t bytes) {
  share_out(gpu, bytes, [&](ChunkPair& chunks, std::size_t first, std::size_t end) {
    const auto request = [&](std::size_t at) {
      const Chunk& chunk = chunks[at / kChunkBytes % 2];
      KILN_CUDA(cuMemcpyAsync, as_device_pointer(chunk.memory.get()), as_device_pointer(from) + at,
                std::min(kChunkBytes, end - at), stream);
      KILN_CUDA(cuEventRecord, chunk.copied.get(), stream);
    };
    request(first);
    for (std::size_t at = first; at < end; at += kChunkBytes) {
      if (at + kChunkBytes < end) request(at + kChunkBytes);
      const Chunk& chunk = chunks[at / kChunkBytes % 2];
      KILN_CUDA(cuEventSynchronize, chunk.copied.get());
      std::memcpy(static_cast<std::byte*>(to) + at, chunk.memory.get(), std::min(kChunkBytes, end - at));
    }
  });
}

}  // namespace kiln::cuda
