#pragma once

#include "backends/cuda/device/loaded_kernel.h"

namespace kiln::cuda {

struct LaunchSettings {
  int streams = 1;         ///< the most launches that run side by side
  bool dependent = false;  ///< programmatic dependent launch
  bool graph = true;       ///< one CUDA graph, and not a launch for each kernel
  bool spin_wait = true;   ///< a waiting thread may poll, which wakes it sooner than sleeping does
};

/// The calls of one launch. A new binding is a new object, so an unchanged one is known by its address.
using BoundLaunch = std::shared_ptr<const std::vector<BoundCall>>;

/// Launches as one CUDA graph. Its methods need a current context.
class LaunchGraph {
 public:
  /// `after` is Launch::after for each.
  LaunchGraph(std::vector<BoundLaunch> launches, const std::vector<std::vector<int>>& after,
              const LaunchSettings& settings);

  /// Changes the nodes whose grids or arguments differ. False, with nothing changed, if more than that
  /// differs.
  bool update(const std::vector<BoundLaunch>& launches);
  void run(CUstream stream) const;

 private:
  std::vector<BoundLaunch> launches_;
  std::vector<std::vector<CUgraphNode>> nodes_;  ///< for each call of each launch
  Owned<CUgraph> graph_{nullptr, driver().cuGraphDestroy};
  Owned<CUgraphExec> executable_{nullptr, driver().cuGraphExecDestroy};
};

}  // namespace kiln::cuda
