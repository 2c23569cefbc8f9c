// The steps that the host runs between segments: bind, if, loop and plugin.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "runtime/workspace.h"

namespace kiln::runtime {

/// Gives device memory for a result. Asked again for more, it keeps the first `kept` bytes.
using PlaceResult = std::function<void*(int result, i64 bytes, i64 kept)>;

class ControlRunner {
 public:
  virtual ~ControlRunner() = default;
  /// Adds the symbols that the node defines to `sizes`.
  virtual void run(Bindings& sizes, std::span<void* const> operands, const PlaceResult& place) = 0;
};

std::unique_ptr<ControlRunner> make_control_runner(const Node& node,
                                                   const std::vector<compiler::GraphPlan>& nested,
                                                   Workspace& workspace);

}  // namespace kiln::runtime
