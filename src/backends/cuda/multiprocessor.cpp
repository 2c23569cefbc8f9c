#include "backends/cuda/multiprocessor.h"

#include <algorithm>

namespace kiln::cuda {

int registers_per_thread(int warps) {
  // Each of the four schedulers has 512 registers for each lane, and hands them out in eights.
  return std::min(512 / ((warps + 3) / 4) / 8 * 8, 255);
}

i64 shared_bytes_for(int blocks_per_sm, const Target& target) {
  const i64 reserved = target.has_async_copy() ? 1024 : 0;
  return std::min(target.shared_bytes_per_sm / blocks_per_sm - reserved, target.shared_bytes_per_block);
}

}  // namespace kiln::cuda
