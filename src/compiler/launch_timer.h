#pragma once

#include <memory>

#include "compiler/backend.h"

namespace kiln::compiler {

/// Times one launch. A short one is repeated within a batch, so that the gaps between batches do not count.
class LaunchTimer {
 public:
  /// `expected_seconds` need only be of the right order. Timers that are compared should be given the same.
  LaunchTimer(Queue& queue, Launch launch, const Bindings& sizes, double expected_seconds);

  /// The device's seconds for one launch. The first measurement may include warming up.
  double measure();

 private:
  Queue* queue_;
  std::unique_ptr<Batch> batch_;
  int repeats_;
  int runs_;
};

}  // namespace kiln::compiler
