#pragma once

#include <map>

#include "../NvInferRuntimeBase.h"

namespace nvinfer1 {

class IProgressMonitor {
 public:
  virtual ~IProgressMonitor() = default;
  /// The outermost phase has a null parent.
  virtual void phaseStart(const char* phase, const char* parent, std::int32_t steps) noexcept = 0;
  /// Returning false cancels the build.
  virtual bool stepComplete(const char* phase, std::int32_t step) noexcept = 0;
  virtual void phaseFinish(const char* phase) noexcept = 0;
};

namespace detail {

/// A kiln::ProgressMonitor that tells of each step once.
class ProgressRelay {
 public:
  explicit ProgressRelay(IProgressMonitor& monitor) : monitor_(&monitor) {}

  bool operator()(const kiln::ProgressEvent& event) {
    const std::string phase(event.phase), parent(event.parent);
    const bool is_new = std::exchange(steps_done_[phase], event.done) < event.done;
    if (event.kind == kiln::ProgressEvent::Kind::Start) {
      monitor_->phaseStart(phase.c_str(), parent.empty() ? nullptr : parent.c_str(),
                           static_cast<std::int32_t>(event.total));
    } else if (event.kind == kiln::ProgressEvent::Kind::Finish) {
      monitor_->phaseFinish(phase.c_str());
    } else if (is_new) {
      return monitor_->stepComplete(phase.c_str(), static_cast<std::int32_t>(event.done - 1));
    }
    return true;
  }

 private:
  IProgressMonitor* monitor_;
  std::map<std::string, std::int64_t> steps_done_;
};

}  // namespace detail
}  // namespace nvinfer1
