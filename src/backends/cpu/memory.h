#pragma once

#include <cstddef>
#include <memory>

#include "base/elements.h"
#include "kiln/tensor.h"

namespace kiln::cpu {

/// As Backend::allocate. Large blocks are on huge pages where the system grants them: streaming through
/// weights and images otherwise waits for address translation.
std::shared_ptr<void> allocate_memory(std::size_t bytes);

/// The same for what a kernel keeps. All but small blocks lie side by side, so that they too are on huge
/// pages: filling small pages would take most of the time that an engine needs to load.
std::shared_ptr<void> allocate_weights(std::size_t bytes);

/// A vector of f32 from allocate_weights().
Tensor allocate_floats(i64 count);

/// Uninitialised memory, aligned to 64 bytes, for a local variable. Each thread keeps what it has used, so
/// repeated work allocates nothing and finds its memory in cache.
class Scratch {
 public:
  explicit Scratch(std::size_t bytes);
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  std::byte* data() const { return data_; }
  f32* floats() const { return reinterpret_cast<f32*>(data_); }

 private:
  std::byte* data_;
};

}  // namespace kiln::cpu
