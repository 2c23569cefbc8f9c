#include "backends/cpu/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <vector>

#include "base/error.h"
#include "ir/dim.h"

namespace kiln::cpu {
namespace {

constexpr std::size_t kAlignment = 256;
constexpr std::size_t kHugePage = 2 << 20;
/// Larger scratches are rare, and so are not kept.
constexpr std::size_t kMostKeptBytes = 32 << 20;

/// Scratches are local variables, so they come and go in stack order.
struct ScratchStack {
  struct Block {
    std::shared_ptr<void> memory;
    std::size_t bytes = 0;
  };
  std::vector<Block> blocks;
  std::size_t used = 0;
};
thread_local ScratchStack scratch_stack;

/// Hands out consecutive parts of slabs, which take memory only where they are written. No part is used
/// twice: its pages go back to the system when it is freed, and the slab's addresses with its last part.
class Slabs {
 public:
  static constexpr std::size_t kLeastPart = 32 << 10;
  static constexpr std::size_t kSlabBytes = 64 << 20;

  std::shared_ptr<void> take(std::size_t bytes) {
    const std::scoped_lock lock(mutex_);
    std::shared_ptr<void> slab = current_.lock();
    if (!slab || used_ + bytes > kSlabBytes) {
      current_ = slab = allocate_memory(kSlabBytes);
      used_ = 0;
    }
    void* part = static_cast<std::byte*>(slab.get()) + used_;
    bytes = round_up(static_cast<i64>(bytes), getpagesize());
    used_ += bytes;
    return {part, [slab, bytes](void* start) { madvise(start, bytes, MADV_DONTNEED); }};
  }

 private:
  std::mutex mutex_;
  std::weak_ptr<void> current_;
  std::size_t used_ = 0;
};

}  // namespace

std::shared_ptr<void> allocate_memory(std::size_t bytes) {
  const bool huge = bytes >= kHugePage;
  void* memory = nullptr;
  require(posix_memalign(&memory, huge ? kHugePage : kAlignment, std::max<std::size_t>(bytes, 1)) == 0,
          "out of memory: cannot allocate {} bytes", bytes);
  if (huge) madvise(memory, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);  // only advice, so it may fail
  return {memory, std::free};
}

std::shared_ptr<void> allocate_weights(std::size_t bytes) {
  static Slabs slabs;
  return bytes < Slabs::kLeastPart || bytes > Slabs::kSlabBytes / 4 ? allocate_memory(bytes)
                                                                    : slabs.take(bytes);
}

Tensor allocate_floats(i64 count) { return {DType::F32, {count}, allocate_weights(count * sizeof(f32))}; }

Scratch::Scratch(std::size_t bytes) {
  ScratchStack& stack = scratch_stack;
  if (stack.used == stack.blocks.size()) stack.blocks.emplace_back();
  ScratchStack::Block& block = stack.blocks[stack.used];
  if (block.bytes < bytes) block = {allocate_memory(bytes + bytes / 4), bytes + bytes / 4};
  data_ = static_cast<std::byte*>(block.memory.get());
  ++stack.used;
}

Scratch::~Scratch() {
  ScratchStack& stack = scratch_stack;
  ScratchStack::Block& block = stack.blocks[--stack.used];
  if (block.bytes > kMostKeptBytes) block = {};
}

}  // namespace kiln::cpu
