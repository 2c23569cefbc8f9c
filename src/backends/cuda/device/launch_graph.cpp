#include "backends/cuda/device/launch_graph.h"

#include <algorithm>

#include "backends/cuda/device/lanes.h"

namespace kiln::cuda {
namespace {

/// The nodes after which the next work on a capturing stream will come.
std::vector<CUgraphNode> last_nodes(CUstream stream) {
  CUstreamCaptureStatus capture{};
  const CUgraphNode* nodes = nullptr;
  const CUgraphEdgeData* edges = nullptr;
  std::size_t count = 0;
  KILN_CUDA(cuStreamGetCaptureInfo, stream, &capture, nullptr, nullptr, &nodes, &edges, &count);
  return {nodes, nodes + count};
}

bool can_become(const BoundCall& old_call, const BoundCall& new_call) {
  if (old_call.library) return old_call == new_call;
  return old_call.function == new_call.function && old_call.cluster == new_call.cluster;
}

}  // namespace

// Capturing, unlike adding nodes by hand, takes kernels and libraries' work alike.
LaunchGraph::LaunchGraph(std::vector<BoundLaunch> launches, const std::vector<std::vector<int>>& after,
                         const LaunchSettings& settings)
    : launches_(std::move(launches)) {
  const Owned<CUstream> stream = new_stream(CU_STREAM_NON_BLOCKING);
  KILN_CUDA(cuStreamBeginCapture, stream.get(), CU_STREAM_CAPTURE_MODE_RELAXED);
  CUgraph graph = nullptr;
  try {
    capture(stream.get(), limit_to_lanes(after, settings.streams), settings.dependent);
  } catch (...) {
    driver().cuStreamEndCapture(stream.get(), &graph);
    graph_.reset(graph);
    throw;
  }
  KILN_CUDA(cuStreamEndCapture, stream.get(), &graph);
  graph_.reset(graph);
  CUgraphExec executable = nullptr;
  KILN_CUDA(cuGraphInstantiate, &executable, graph, 0);
  executable_.reset(executable);
}

void LaunchGraph::capture(CUstream stream, const std::vector<std::vector<int>>& waits, bool dependent) {
  std::vector<std::vector<CUgraphNode>> ends;
  for (std::size_t launch = 0; launch < launches_.size(); ++launch) {
    std::vector<CUgraphNode> before;
    for (const int earlier : waits[launch]) {
      for (CUgraphNode node : ends[earlier]) {
        if (std::ranges::count(before, node) == 0) before.push_back(node);
      }
    }
    KILN_CUDA(cuStreamUpdateCaptureDependencies, stream, before.data(), nullptr, before.size(),
              CU_STREAM_SET_CAPTURE_DEPENDENCIES);
    std::vector<CUgraphNode>& nodes = nodes_.emplace_back();
    for (const BoundCall& call : *launches_[launch]) {
      call.enqueue(stream, dependent);
      nodes.push_back(call.library ? nullptr : last_nodes(stream).at(0));
    }
    ends.push_back(last_nodes(stream));
  }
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
