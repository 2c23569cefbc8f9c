#pragma once

#include <chrono>
#include <functional>
#include <mutex>
#include <string>
#include <string_view>

#include "base/elements.h"
#include "kiln/progress.h"

namespace kiln::compiler {

using kiln::Cancelled;
using kiln::ProgressEvent;
using kiln::ProgressMonitor;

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
  bool report(ProgressEvent::Kind kind) const;

  ProgressMonitor monitor_;
  std::string name_;
  std::string parent_;
  i64 done_ = 0;
  i64 total_;
  std::mutex mutex_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace kiln::compiler
