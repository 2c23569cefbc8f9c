#pragma once

#include <chrono>
#include <mutex>
#include <string>

#include "base/elements.h"
#include "kiln/progress.h"

namespace kiln::compiler {

/// Reports a stretch of work from construction to destruction, and logs its wall time at debug level.
class Phase {
 public:
  Phase(ProgressMonitor monitor, std::string name, i64 steps);
  Phase(const Phase& parent, std::string name, i64 steps);
  ~Phase();
  Phase(const Phase&) = delete;
  Phase& operator=(const Phase&) = delete;

  /// Throws Cancelled if the monitor asks for that. Thread-safe.
  void step();

 private:
  Phase(ProgressMonitor monitor, std::string parent, std::string name, i64 steps);
  bool report(ProgressEvent::Kind kind) const;

  ProgressMonitor monitor_;
  std::string parent_;
  std::string name_;
  i64 done_ = 0;
  i64 total_;
  bool cancelled_ = false;
  std::mutex mutex_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace kiln::compiler
