#pragma once

#include <map>
#include <memory>
#include <vector>

#include "compiler/device_memory.h"
#include "compiler/launch_timer.h"

namespace kiln::compiler {

/// Runs kernels on made-up data, one region at a time.
class TestRig {
 public:
  explicit TestRig(const Backend& backend);

  /// Gives the region's buffers memory and contents: its own weights, and random values for the rest.
  void set_up(const Region& region, const Bindings& sizes, i64 workspace_bytes);
  /// Runs a kernel on fresh buffers, and returns the same sample each time of every buffer that is written.
  std::vector<Tensor> results_of(const Kernel& kernel);
  LaunchTimer timer_for(const Kernel& kernel, double expected_seconds);

  Queue& queue() { return *queue_; }
  /// Gives a buffer its weights, or random values that differ with `seed`, or if it is not read,
  /// kUnwrittenByte. `smooth` values rise slowly instead.
  void fill(void* address, const RegionBuffer& buffer, const Bindings& sizes, int seed, bool smooth = false);

 private:
  Launch launch_of(const Kernel& kernel);

  Tensor sample(int buffer);

  const Backend& backend_;
  std::unique_ptr<Queue> queue_;
  DeviceMemory memory_;
  Tensor unwritten_block_;
  std::map<DType, Tensor> random_blocks_, ramp_blocks_;

  const Region* region_ = nullptr;
  Bindings sizes_;
  std::vector<void*> addresses_;
  std::vector<bool> filled_;
  void* workspace_ = nullptr;
};

}  // namespace kiln::compiler
