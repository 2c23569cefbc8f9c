#pragma once

#include "backends/cuda/device/launch_graph.h"
#include "backends/cuda/device/staging.h"

namespace kiln::cuda {

/// A CUDA stream: its own, which is ordered with the legacy default stream, or the caller's.
class StreamQueue : public Queue {
 public:
  StreamQueue(std::shared_ptr<const Gpu> gpu, LaunchSettings settings);

  std::unique_ptr<Batch> new_batch() override;
  void copy(void* to, const void* from, std::size_t bytes) override;
  void wait() override;
  u32 take_fault() override;
  std::vector<double> time(int count, const std::function<void()>& enqueue) override;
  /// Null returns to the queue's own.
  void use_stream(void* stream) override;

  const Gpu& gpu() const { return *gpu_; }
  const LaunchSettings& settings() const { return settings_; }
  u32* fault_word() const { return static_cast<u32*>(resources_->fault_word.get()); }
  CUstream stream() const { return stream_; }
  bool capturing() const { return !on_own_stream() && is_capturing(stream_); }
  /// Follows all work put on stream(). By the time that work has to be waited for, the caller may have
  /// destroyed its stream.
  void mark_progress();

 private:
  struct Resources {
    Owned<CUstream> stream = new_stream(CU_STREAM_DEFAULT);
    Owned<void*> fault_word = new_pinned(sizeof(u32));
    Owned<CUevent> progress = new_event();
    Owned<CUevent> alarm = new_event(CU_EVENT_DISABLE_TIMING | CU_EVENT_BLOCKING_SYNC);
    Staging staging;
    ~Resources();
  };

  bool on_own_stream() const { return stream_ == resources_->stream.get(); }

  std::shared_ptr<const Gpu> gpu_;
  LaunchSettings settings_;
  std::shared_ptr<Resources> resources_;
  CUstream stream_;
};

}  // namespace kiln::cuda
