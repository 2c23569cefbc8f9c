#include "compiler/schedule.h"

#include <algorithm>
#include <unordered_set>

#include "compiler/fusion.h"
#include "compiler/index_map.h"
#include "compiler/padding.h"
#include "compiler/program_builder.h"
#include "compiler/second_results.h"
#include "compiler/step_merger.h"
#include "ir/builder.h"

namespace kiln {
namespace {

std::shared_ptr<Graph> copy_of(const Graph& graph) {
  auto copy = std::make_shared<Graph>();
  Builder b(*copy);
  std::vector<const Node*> moved;
  const auto moved_value = [&](Value value) { return moved[value.node->id]->result(value.index); };
  for (const auto& node : graph.nodes()) {
    std::vector<Value> inputs(node->inputs.size());
    std::ranges::transform(node->inputs, inputs.begin(), moved_value);
    if (const std::optional<Attrs> roll = as_roll(*node)) {
      const Builder::Scope scope(b, *node);
      moved.push_back(&b.emit(kRoll, {moved_value(node->inputs[0].node->inputs[0])}, *roll));
    } else {
      moved.push_back(&b.copy(*node, std::move(inputs)));
    }
  }
  for (const auto& [name, value] : graph.outputs()) b.output(name, moved_value(value));
  copy->remove_dead_nodes();
  return copy;
}

/// Turns the decisions of fusion and placement into steps.
class StepWriter {
 public:
  StepWriter(const Graph& graph, const FusionPolicy& policy)
      : policy_(policy),
        boundaries_(mark_boundaries(graph, policy)),
        placement_(boundaries_, policy),
        fused_(fuse(boundaries_, policy, placement_)) {}

  void write(Schedule& schedule) {
    for (const auto& node : boundaries_.graph.nodes()) {
      if (node->op->op_class == OpClass::Control) {
        schedule.steps.push_back(control_step(*node));
      } else if (const Home* home = placement_.home(node->result());
                 home && home->computed && !is_empty(*node)) {
        schedule.steps.push_back(region_step(*node));
      }
    }
    keep_used_buffers(schedule);
    placement_.fill_repacked_weights();
  }

 private:
  static bool is_empty(const Node& node) {
    return std::ranges::all_of(node.results(), [](Value result) { return result.size() == 0; });
  }

  Step control_step(const Node& node) const {
    Step step{boundaries_.originals.at(&node)};
    for (const std::vector<Value>& values : {node.inputs, node.results()}) {
      for (const Value value : values) step.buffers.push_back(placement_.home(value)->array.buffer);
    }
    return step;
  }

  Step region_step(const Node& root) const {
    const FusedAnchor itself{&root};
    const auto found = fused_.find(&root);
    const FusedAnchor* fused = is_anchor(root) ? &itself : found != fused_.end() ? &found->second : nullptr;
    Step step;
    Region& region = step.region;
    if (fused) {
      region.anchor = boundaries_.originals.at(fused->anchor);
      for (const Value operand : fused->anchor->inputs)
        region.operands.push_back(operand_program(operand, placement_));
    }
    if (!fused || policy_.takes_epilogue(*region.anchor)) {
      region.epilogue = storing_program(root.result(), fused, placement_);
      const Node* stored = root.is(kCopy) ? root.inputs[0].node : &root;
      if (boundaries_.bounded.contains(stored)) region.epilogue.code.back().narrowed = false;  // no check
    } else {
      for (const Value result : root.results()) region.results.push_back(placement_.home(result)->array);
    }
    region.origin = origin_of(root);
    number_buffers(step);
    return step;
  }

  /// The origins of the nodes that the kernel of `root` computes.
  Origin origin_of(const Node& root) const {
    Origin origin;
    std::vector<const Node*> pending{&root};
    std::unordered_set<const Node*> seen;
    while (!pending.empty()) {
      const Node* node = pending.back();
      pending.pop_back();
      // Equal scalars, and views of them, are shared between layers, so their origins would mislead.
      if (node == &root || !is_converted_source(*node)) {
        merge_origin(origin, node->origin);
      }
      for (const Value input : node->inputs) {
        if (!placement_.home(input) && seen.insert(input.node).second) pending.push_back(input.node);
      }
    }
    return origin;
  }

  /// Lists the buffers that the step's region uses, and makes the region name them by their positions in that
  /// list.
  void number_buffers(Step& step) const {
    Region& region = step.region;
    const auto number = [&](int& buffer, bool written) {
      const auto local = std::ranges::find(step.buffers, buffer) - step.buffers.begin();
      if (local == step.buffers.size()) {
        const Buffer& global = placement_.buffers()[buffer];
        step.buffers.push_back(buffer);
        region.buffers.push_back({global.dtype, global.size, global.constant});
      }
      (written ? region.buffers[local].written : region.buffers[local].read) = true;
      buffer = static_cast<int>(local);
    };
    const auto number_program = [&](Program& program) {
      for (Instruction& access : program.code) {
        if (access.buffer >= 0) number(access.buffer, access.kind == Instruction::Kind::Store);
      }
    };
    std::ranges::for_each(region.operands, number_program);
    number_program(region.epilogue);
    for (Strided& result : region.results) number(result.buffer, true);
  }

  /// The ports come first, and the other buffers in the order of their first use.
  void keep_used_buffers(Schedule& schedule) const {
    const std::vector<Buffer>& all = placement_.buffers();
    std::vector<int> moved_to(all.size(), -1);
    const auto keep = [&](int buffer) {
      if (moved_to[buffer] < 0) {
        moved_to[buffer] = static_cast<int>(schedule.buffers.size());
        schedule.buffers.push_back(all[buffer]);
      }
      return moved_to[buffer];
    };
    for (int buffer = 0; buffer < all.size() && all[buffer].port >= 0; ++buffer) keep(buffer);
    for (Step& step : schedule.steps) std::ranges::transform(step.buffers, step.buffers.begin(), keep);
  }

  const FusionPolicy& policy_;
  Boundaries boundaries_;
  Placement placement_;
  FusedAnchors fused_;
};

}  // namespace

Schedule schedule(const Graph& graph, const FusionPolicy& policy) {
  const std::shared_ptr<Graph> own = copy_of(graph);
  Schedule result{own};
  StepWriter(*result.graph, policy).write(result);
  merge_maps_into_their_sources(result);
  mark_padding_owners(result);
  if (const auto* merger = dynamic_cast<const StepMerger*>(&policy)) merger->merge_steps(result, *own);
  return result;
}

std::string format_as(const Schedule& schedule) {
  std::string text;
  for (std::size_t i = 0; i < schedule.steps.size(); ++i) {
    const Step& step = schedule.steps[i];
    text += fmt::format("step {} on buffers {} from {}\n", i, step.buffers,
                        step.control ? step.control->origin : step.region.origin);
    if (!step.offsets.empty()) text += fmt::format("at bytes {}\n", step.offsets);
    text += step.control ? fmt::format("{}\n\n", step.control->op->name) : step.region.key() + "\n";
  }
  return text;
}

}  // namespace kiln
