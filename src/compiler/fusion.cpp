#include "compiler/fusion.h"

#include <algorithm>
#include <map>

#include "compiler/index_map.h"
#include "ir/ops.h"

namespace kiln {
namespace {

// These bound the size of a program, and so the time to compile it.
constexpr int kMostNodesInKernel = 128;
constexpr int kMostRepeatedNodes = 48;
constexpr std::size_t kMostReadingsOfView = 8;

/// How a kernel gets from its own index to a value's: the last view or gather on the way, and the route to
/// that. Two readings by one route read the same element.
struct Route {
  const Node* kernel;  ///< the stored value's node, or the anchor that reads an operand
  const Node* view;    ///< null where the route starts
  int before;
  bool repeats;     ///< an element may be read many times
  bool invertible;  ///< an epilogue can follow it
};

class Fuser {
 public:
  Fuser(const Boundaries& boundaries, const FusionPolicy& policy, Placement& placement)
      : boundaries_(boundaries), policy_(policy), placement_(placement) {
    for (const auto& node : boundaries.graph.nodes()) repeat_costs_.push_back(repeat_cost(*node));
  }

  FusedAnchors run() {
    const auto& nodes = boundaries_.graph.nodes();
    for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) visit(**node);
    return std::move(fused_);
  }

 private:
  void visit(const Node& node) {
    if (node.op->op_class == OpClass::Control) {
      for (const Value result : node.results()) placement_.store(result);
    } else if (is_anchor(node)) {
      visit_anchor(node);
    } else if (boundaries_.needs.contains(&node)) {
      placement_.satisfy(node);
      visit_inline(node);
    } else if (boundaries_.in_place_concats.contains(&node)) {
      placement_.place_parts(node);
    } else {
      visit_inline(node);
    }
  }

  void visit_anchor(const Node& anchor) {
    if (!joins_its_reader(anchor)) {
      for (const Value result : anchor.results()) placement_.store(result);
    }
    // Each operand has an index of its own.
    for (const Value operand : anchor.inputs)
      add_reading(operand, add_route({&anchor, nullptr, -1, false, false}));
  }

  bool joins_its_reader(const Node& anchor) {
    const std::vector<int>& readings = readings_[anchor.result()];
    if (placement_.home(anchor.result()) || readings.size() != 1 || !routes_[readings[0]].invertible ||
        !policy_.takes_epilogue(*boundaries_.originals.at(&anchor))) {
      return false;
    }
    FusedAnchor fused{&anchor};
    for (int route = readings[0]; routes_[route].view; route = routes_[route].before) {
      fused.views.push_back(routes_[route].view);
    }
    return fused_.emplace(routes_[readings[0]].kernel, std::move(fused))
        .second;  // the latest anchor comes first
  }

  void visit_inline(const Node& node) {
    std::vector<int> readings = std::move(readings_[node.result()]);
    if (!placement_.home(node.result()) && !may_inline(node, readings)) placement_.store(node.result());
    if (const Home* home = placement_.home(node.result())) {
      if (!home->computed) return;
      readings = {add_route({&node, nullptr, -1, false, true})};
    }
    for (const int route : readings) {
      ++kernel_sizes_[routes_[route].kernel];
      for (int operand = 0; operand < node.inputs.size(); ++operand) {
        add_reading(node.inputs[operand], route_through(node, operand, route));
      }
    }
  }

  bool may_inline(const Node& node, const std::vector<int>& readings) {
    if (repeat_costs_[node.id] <= kMostRepeatedNodes) return true;
    const auto any_route = [&](const auto& test) {
      return std::ranges::any_of(readings, test, [&](int r) { return routes_[r]; });
    };
    // Storing a broadcast would write its every repeat.
    if (node.is(ops::kBroadcast)) return true;
    if (any_route([&](const Route& route) { return kernel_sizes_[route.kernel] >= kMostNodesInKernel; }))
      return false;
    if (is_simple_view(node)) return true;
    if (node.op->op_class == OpClass::View) return readings.size() <= kMostReadingsOfView;
    return readings.size() <= 1 && !any_route([](const Route& route) { return route.repeats; });
  }

  /// The nodes to compute for one element, if that is cheaper than storing the value: for arithmetic on
  /// positions, and for views and casts of inputs and weights.
  int repeat_cost(const Node& node) const {
    constexpr int kTooCostly = kMostRepeatedNodes + 1;
    if (node.op->op_class == OpClass::Source) return 0;
    if (node.op->op_class != OpClass::Elementwise && !is_simple_view(node)) return kTooCostly;
    if (!is_simple_view(node) && !node.is(ops::kCast) &&
        std::ranges::any_of(node.inputs, [&](Value x) { return loads(x); })) {
      return kTooCostly;
    }
    int cost = node.is(ops::kBroadcast) ? 0 : 1;
    for (const Value input : node.inputs) cost += repeat_costs_[input.node->id];
    return std::min(cost, kTooCostly);
  }

  /// Whether a cheap value comes from memory, as opposed to positions and scalars.
  bool loads(Value value) const {
    if (repeat_costs_[value.node->id] > kMostRepeatedNodes) return true;
    while (is_simple_view(*value.node) || value.made_by(ops::kCast)) value = value.node->inputs[0];
    return value.made_by(ops::kInput) || (value.made_by(ops::kConstant) && value.size() != 1);
  }

  int route_through(const Node& node, int operand, int before) {
    if (node.op->op_class == OpClass::Elementwise) return before;
    const bool gather = node.is(ops::kGather);
    // A gather reads all its indices at its own index.
    const auto [known, added] =
        route_steps_.try_emplace({before, node.id, gather ? std::min(operand, 1) : operand});
    if (added) {
      const Route from = routes_[before];
      const bool repeats =
          node.is(ops::kBroadcast) || (gather && operand == 0) || (node.is(ops::kPad) && operand == 1);
      known->second = add_route(
          {from.kernel, &node, before, from.repeats || repeats, from.invertible && is_invertible_view(node)});
    }
    return known->second;
  }

  int add_route(const Route& route) {
    routes_.push_back(route);
    return static_cast<int>(routes_.size()) - 1;
  }

  void add_reading(Value value, int route) {
    std::vector<int>& readings = readings_[value];
    // Past the limit, every decision is the same.
    if (readings.size() <= kMostReadingsOfView && std::ranges::find(readings, route) == readings.end()) {
      readings.push_back(route);
    }
  }

  const Boundaries& boundaries_;
  const FusionPolicy& policy_;
  Placement& placement_;
  std::vector<int> repeat_costs_;
  std::vector<Route> routes_;
  std::map<std::tuple<int, int, int>, int> route_steps_;
  std::unordered_map<Value, std::vector<int>> readings_;
  std::unordered_map<const Node*, int> kernel_sizes_;
  FusedAnchors fused_;
};

}  // namespace

FusedAnchors fuse(const Boundaries& boundaries, const FusionPolicy& policy, Placement& placement) {
  return Fuser(boundaries, policy, placement).run();
}

}  // namespace kiln
