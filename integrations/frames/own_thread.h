#pragma once

#include <condition_variable>
#include <functional>
#include <future>
#include <mutex>
#include <thread>

namespace kiln::frames {

/// Does all its callers' work on one thread. The CPU back end starts a team of threads for each thread that
/// calls it, so a host that calls from many would soon have hundreds.
class OwnThread {
 public:
  /// Waits for the work, and passes on what it throws. One caller at a time.
  void run(std::function<void()> work);

 private:
  void serve(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any given_;
  std::packaged_task<void()> task_;
  std::jthread thread_{[this](const std::stop_token& stop) { serve(stop); }};
};

}  // namespace kiln::frames
