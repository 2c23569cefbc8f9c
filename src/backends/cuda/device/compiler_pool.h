#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "backends/cuda/device/nvrtc.h"

namespace kiln::cuda {

/// Compiles for many threads at once. NVRTC parses under a lock that the whole process shares, which limits
/// it to a few cores' worth of work, so the other threads hand theirs to helper processes.
class CompilerPool {
 public:
  /// The pool that is in use, or a new one. Its helpers end with it.
  static std::shared_ptr<CompilerPool> shared();

  std::string compile(const Unit& unit);

 private:
  class Helper;

  std::optional<std::string> compile_in_helper(const Unit& unit);

  std::mutex mutex_;
  int compiling_here_ = 0;
  std::vector<std::shared_ptr<Helper>> idle_;
};

}  // namespace kiln::cuda
