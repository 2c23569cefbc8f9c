#pragma once

#include <chrono>
#include <cstdint>

#include "kiln/progress.h"

namespace kiln::video {

/// The progress bar, with the rate and the time left.
class Meter {
 public:
  /// A total of 0 is unknown.
  Meter(std::int64_t done, std::int64_t total);
  Meter(const Meter&) = delete;
  ~Meter();

  void count_frame();
  /// Of this run alone, without the frames that it resumed after.
  std::int64_t frames() const { return done_ - first_; }
  double rate() const;

 private:
  using Clock = std::chrono::steady_clock;

  std::int64_t first_, done_, total_;
  Clock::time_point start_ = Clock::now(), shown_;
  ProgressMonitor bar_;
};

}  // namespace kiln::video
