#pragma once

#include <atomic>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "base/cancellation.h"
#include "kiln/progress.h"

namespace kiln::builder {

/// Stands between a build and the caller's monitor, so that cancelling does not wait for the end of a step.
/// While a step lasts it repeats the last event, on the thread that made it: Python sees Ctrl-C only there.
class ProgressRelay {
 public:
  explicit ProgressRelay(ProgressMonitor monitor);

  /// For the outermost phase. It must not outlive the relay.
  ProgressMonitor monitor();

 private:
  struct OpenPhase {
    std::string name, parent;
    std::int64_t done, total;
  };

  bool pass_on(const ProgressEvent& event);
  void tell(const ProgressEvent& event);
  bool poll();

  ProgressMonitor monitor_;
  std::thread::id owner_ = std::this_thread::get_id();
  std::chrono::steady_clock::time_point last_poll_ = std::chrono::steady_clock::now();
  std::mutex mutex_;
  std::vector<OpenPhase> open_;
  std::atomic<bool> cancelled_ = false;
  CancellationQuery query_ = [this] { return poll(); };
  CancellationScope scope_;
};

}  // namespace kiln::builder
