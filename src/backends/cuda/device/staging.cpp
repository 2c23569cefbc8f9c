#include "backends/cuda/device/staging.h"

#include <algorithm>
#include <cstring>

#include "base/parallel.h"

namespace kiln::cuda {
namespace {

void copy_on_several_cores(void* to, const void* from, std::size_t bytes) {
  constexpr std::size_t kPieceBytes = 128 << 10;
  // Four keep up with the bus, and the program may have use for the other cores.
  static const int kThreads = std::clamp(available_cores() / 2, 1, 4);
#pragma omp parallel for num_threads(kThreads) schedule(dynamic)
  for (std::size_t at = 0; at < bytes; at += kPieceBytes) {
    std::memcpy(static_cast<std::byte*>(to) + at, static_cast<const std::byte*>(from) + at,
                std::min(kPieceBytes, bytes - at));
  }
}

}  // namespace

const Staging::Chunk& Staging::idle_chunk(std::size_t at) {
  chunks_.resize(kChunks);
  const Chunk& chunk = chunks_[at / kChunkBytes % kChunks];
  KILN_CUDA(cuEventSynchronize, chunk.copied.get());
  return chunk;
}

void Staging::upload(CUstream stream, void* to, const void* from, std::size_t bytes) {
  for (std::size_t at = 0; at < bytes; at += kChunkBytes) {
    const Chunk& chunk = idle_chunk(at);
    const std::size_t size = std::min(kChunkBytes, bytes - at);
    copy_on_several_cores(chunk.memory.get(), static_cast<const std::byte*>(from) + at, size);
    KILN_CUDA(cuMemcpyAsync, as_device_pointer(to) + at, as_device_pointer(chunk.memory.get()), size, stream);
    KILN_CUDA(cuEventRecord, chunk.copied.get(), stream);
  }
}

void Staging::download(CUstream stream, void* to, const void* from, std::size_t bytes) {
  std::size_t requested = 0;
  for (std::size_t at = 0; at < bytes; at += kChunkBytes) {
    for (; requested < std::min(bytes, at + kChunks * kChunkBytes); requested += kChunkBytes) {
      const Chunk& chunk = idle_chunk(requested);
      KILN_CUDA(cuMemcpyAsync, as_device_pointer(chunk.memory.get()), as_device_pointer(from) + requested,
                std::min(kChunkBytes, bytes - requested), stream);
      KILN_CUDA(cuEventRecord, chunk.copied.get(), stream);
    }
    copy_on_several_cores(static_cast<std::byte*>(to) + at, idle_chunk(at).memory.get(),
                          std::min(kChunkBytes, bytes - at));
  }
}

}  // namespace kiln::cuda
