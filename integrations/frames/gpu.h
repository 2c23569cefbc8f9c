// What moving frames needs of the CUDA driver, which is opened at the first use.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <string>

#include "kiln/device.h"

namespace kiln::frames {

/// A point in a stream's work.
class GpuEvent {
 public:
  explicit GpuEvent(const Device& device);
  void* handle() const { return event_.get(); }

 private:
  std::shared_ptr<void> event_;
};

/// A stream in the device's primary context, which is the one that engines use.
class GpuStream {
 public:
  explicit GpuStream(const Device& device);

  void* handle() const { return stream_.get(); }
  /// Host memory that copies can use while the host goes on.
  std::shared_ptr<void> allocate_pinned(std::size_t bytes) const;
  /// Starts a copy in either direction.
  void copy(void* to, const void* from, std::size_t bytes) const;
  /// Moves the event to the end of the work so far.
  void record(const GpuEvent& event) const;
  /// Starts later work only after the event, if that was ever recorded.
  void follow(const GpuEvent& event) const;
  /// Sleeps rather than spins, since decoders and encoders need the cores.
  void wait() const;

 private:
  std::shared_ptr<void> context_, stream_;
  GpuEvent idle_;
};

struct GpuProperties {
  std::array<unsigned char, 16> uuid{};
  /// Under the names that vs-mlrt gives them.
  std::map<std::string, std::int64_t> numbers;
};

GpuProperties gpu_properties(const Device& device);
std::size_t free_gpu_bytes(const Device& device);

}  // namespace kiln::frames
