#include "backends/cuda/device/launch_graph.h"

#include <algorithm>

#include "backends/cuda/device/lanes.h"

namespace kiln::cuda {
namespace {

struct Node {
  CUgraphNode handle;
  bool overlaps;  ///< it is a kernel that keeps to the rule for dependent launch

  bool operator==(const Node&) const = default;
};

void add_edge(CUgraph graph, const Node& from, const Node& to) {
  CUgraphEdgeData edge{};
  if (from.overlaps && to.overlaps) {
    edge.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC;
    edge.type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
  }
  KILN_CUDA(cuGraphAddDependencies, graph, &from.handle, &to.handle, &edge, 1);
}

bool can_become(const BoundCall& old_call, const BoundCall& new_call) {
  if (old_call.library) return old_call == new_call;
  return old_call.function == new_call.function && old_call.cluster == new_call.cluster;
}

}  // namespace

// Nodes are added one by one. While a stream is being captured, cudaDeviceSynchronize() on any thread of the
// program fails, and takes the capture with it.
LaunchGraph::LaunchGraph(std::vector<BoundLaunch> launches, const std::vector<std::vector<int>>& after,
                         const LaunchSettings& settings)
    : launches_(std::move(launches)) {
  CUgraph graph = nullptr;
  KILN_CUDA(cuGraphCreate, &graph, 0);
  graph_.reset(graph);

  const std::vector<std::vector<int>> waits = limit_to_lanes(after, settings.streams);
  std::vector<std::vector<Node>> ends;  // of each launch; for one without calls, those before it
  for (std::size_t launch = 0; launch < launches_.size(); ++launch) {
    std::vector<Node> before;
    for (const int earlier : waits[launch]) {
      for (const Node& node : ends[earlier]) {
        if (std::ranges::count(before, node) == 0) before.push_back(node);
      }
    }
    std::vector<CUgraphNode>& nodes = nodes_.emplace_back();
    for (const BoundCall& call : *launches_[launch]) {
      const Node node{nodes.emplace_back(call.add_to(graph)), settings.dependent && call.overlaps()};
      for (const Node& earlier : before) add_edge(graph, earlier, node);
      before = {node};
    }
    ends.push_back(std::move(before));
  }

  CUgraphExec executable = nullptr;
  KILN_CUDA(cuGraphInstantiate, &executable, graph, 0);
  executable_.reset(executable);
}

bool LaunchGraph::update(const std::vector<BoundLaunch>& launches) {
  const auto fits = [](const BoundLaunch& old_calls, const BoundLaunch& new_calls) {
    return old_calls == new_calls || std::ranges::equal(*old_calls, *new_calls, can_become);
  };
  if (!std::ranges::equal(launches_, launches, fits)) return false;
  for (std::size_t launch = 0; launch < launches.size(); ++launch) {
    if (launches_[launch] == launches[launch]) continue;
    for (std::size_t position = 0; position < nodes_[launch].size(); ++position) {
      const BoundCall& call = (*launches[launch])[position];
      if (call != (*launches_[launch])[position]) call.update(executable_.get(), nodes_[launch][position]);
    }
    launches_[launch] = launches[launch];
  }
  return true;
}

void LaunchGraph::run(CUstream stream) const { KILN_CUDA(cuGraphLaunch, executable_.get(), stream); }

}  // namespace kiln::cuda
