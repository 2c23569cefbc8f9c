#include "compiler/weights.h"

#include <algorithm>
#include <map>

#include "base/mapped_file.h"
#include "compiler/device_memory.h"
#include "ir/ops.h"

namespace kiln::compiler {
namespace {

void for_each_graph(GraphPlan& graph, const std::function<void(GraphPlan&)>& visit) {
  visit(graph);
  for (StepPlan& step : graph.steps) {
    for (GraphPlan& nested : step.nested) for_each_graph(nested, visit);
  }
}

struct Weight {
  Tensor tensor;
  std::vector<void**> users;
};

std::vector<Weight> weights_read_by(Plan& plan) {
  std::vector<Weight> weights;
  std::map<std::pair<void*, std::size_t>, std::size_t> positions;
  for_each_graph(plan.root, [&](GraphPlan& graph) {
    graph.constants.resize(graph.schedule.buffers.size());
    for (std::size_t index = 0; index < graph.steps.size(); ++index) {
      const Step& step = graph.schedule.steps[index];
      for (int i = 0; i < step.buffers.size(); ++i) {
        const Buffer& buffer = graph.schedule.buffers[step.buffers[i]];
        const auto reads = [&](const Winner& winner) { return winner.kernel->reads(i); };
        if (buffer.role != Buffer::Role::Constant) continue;
        if (!step.control && std::ranges::none_of(graph.steps[index].winners, reads)) continue;
        const auto [place, is_new] =
            positions.emplace(std::pair(buffer.constant.data(), buffer.constant.bytes()), weights.size());
        if (is_new) weights.push_back({buffer.constant});
        weights[place->second].users.push_back(&graph.constants[step.buffers[i]]);
      }
    }
  });
  return weights;
}

void release_host_copies(GraphPlan& graph) {
  const auto release = [](Tensor& tensor) {
    if (tensor.size() > kMostHostElements) tensor = Tensor(tensor.dtype(), tensor.shape(), nullptr);
  };
  for (Buffer& buffer : graph.schedule.buffers) release(buffer.constant);
  for (Step& step : graph.schedule.steps) {
    for (RegionBuffer& buffer : step.region.buffers) release(buffer.constant);
  }
  for (const std::unique_ptr<Node>& node : graph.schedule.graph->nodes()) {
    if (!node->is(ops::kConstant)) continue;
    Tensor value = node->attrs.tensor("value");
    release(value);
    node->attrs.set({"value", value});
  }
}

}  // namespace

void upload_weights(Plan& plan, const Backend& backend) {
  std::vector<Weight> copied;
  for (Weight& weight : weights_read_by(plan)) {
    if (backend.info().shares_host_memory && weight.tensor.data() && is_aligned(weight.tensor.data())) {
      const Tensor own = detached(weight.tensor);
      for (void** user : weight.users) *user = own.data();
      plan.weights.push_back(own.storage());
    } else {
      copied.push_back(std::move(weight));
    }
  }

  if (!copied.empty()) {
    const auto room_for = [](const Weight& weight) {
      return round_up(std::max<i64>(weight.tensor.bytes(), 1), kAllocationAlignment);
    };
    i64 total = 0;
    for (const Weight& weight : copied) total += room_for(weight);
    void* next = plan.weights.emplace_back(backend.allocate(total)).get();
    const std::unique_ptr<Queue> queue = backend.new_queue();
    for (const Weight& weight : copied) {
      if (weight.tensor.size() > 0) queue->copy(next, weight.tensor.data(), weight.tensor.bytes());
      for (void** user : weight.users) *user = next;
      next = offset_by(next, room_for(weight));
    }
    queue->wait();
  }
  // The kernels of a device that shares host memory may point into the plan's constants.
  if (!backend.info().shares_host_memory) for_each_graph(plan.root, release_host_copies);
}

}  // namespace kiln::compiler
