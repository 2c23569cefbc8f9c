#include "compiler/fusion.h"

#include <algorithm>
#include <unordered_set>

#include "compiler/index_map.h"
#include "ir/ops.h"

namespace kiln {
namespace {

// These bound the size of a program, and so the time to compile it.
constexpr int kMostNodesInKernel = 320;
constexpr double kMostRepeatedNodes = 24;
constexpr std::size_t kMostReadings = 8;

/// How a kernel gets from its own index to a value's: the last view or gather on the way, and the route to
/// that. Two readings by one route read the same element.
struct Route {
  const Node* kernel;  ///< the stored value's node, or the anchor that reads an operand
  const Node* view;    ///< null where the route starts
  int before;
  double reads;                           ///< how many elements the kernel reads this way
  bool invertible;                        ///< an epilogue can follow it
  std::vector<std::pair<int, int>> next;  ///< an operand number, and the route that goes on to it
};

bool is_converted_weight(const Node& node) {
  return node.is(ops::kConstant) ||
         (is_converted_source(node) && !node.inputs.empty() && is_converted_weight(*node.inputs[0].node));
}

/// The anchor of narrow operands whose 32-bit sums the node, after some scaling, casts to fewer bits; or
/// null.
const Node* anchor_of_narrowed_sums(const Node& node) {
  constexpr int kLongestWay = 8;
  const auto is_wide = [](const Node* each) { return bits_of(each->types[0].dtype) == 32; };
  if (!node.is(ops::kCast) || bits_of(node.types[0].dtype) > 16) return nullptr;
  const Node* source = node.inputs[0].node;
  for (int i = 0; i < kLongestWay && source->op->op_class == OpClass::Elementwise && is_wide(source); ++i)
    source = source->inputs[0].node;
  const bool fits =
      source->op->op_class == OpClass::Named && is_wide(source) && bits_of(source->inputs[0].dtype()) < 32;
  return fits ? source : nullptr;
}

/// Whether elementwise work leads to `root` from an anchor after `anchor`, which then takes it as its
/// epilogue.
bool follows_later_anchor(const Node& root, const Node& anchor) {
  std::vector<const Node*> pending{&root};
  for (int visits = 0; !pending.empty() && visits < kMostNodesInKernel; ++visits) {
    const Node* node = pending.back();
    pending.pop_back();
    if (node->id <= anchor.id) continue;
    if (is_anchor(*node)) return true;
    if (node->op->op_class != OpClass::Elementwise) continue;
    for (const Value input : node->inputs) pending.push_back(input.node);
  }
  return false;
}

class Fuser {
 public:
  Fuser(const Boundaries& boundaries, const FusionPolicy& policy, Placement& placement)
      : boundaries_(boundaries),
        policy_(policy),
        placement_(placement),
        costs_(node_costs(boundaries.graph)) {}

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
      if (!is_computed_by_its_anchor(node)) placement_.satisfy(node);
      visit_inline(node);
    } else if (boundaries_.in_place_concats.contains(&node)) {
      placement_.place_parts(node);
    } else {
      visit_inline(node);
    }
  }

  bool is_computed_by_its_anchor(const Node& copy) const {
    constexpr double kMostOperations = 48;
    const std::vector<OperandNeed>& needs = boundaries_.needs.at(&copy);
    if (needs.size() != 1 || !needs[0].may_compute) return false;
    const Value base = placement_.base_of(copy.inputs[0]);
    if (const Home* home = placement_.home(base)) return !placement_.accepts(copy, base, home->array);
    const NodeCost& cost = costs_[base.node->id];
    if (cost.ends_epilogue || base.node->op->op_class == OpClass::Control ||
        boundaries_.in_place_concats.contains(base.node)) {
      return false;
    }
    return is_converted_source(*base.node) ||
           (cost.users == 1 && cost.operations <= kMostOperations && !is_second_result(*base.node));
  }

  /// Whether it takes only weights and elementwise work to make it from what one epilogue stores. That
  /// epilogue can then store both; see second_results.h.
  bool is_second_result(const Node& node) const {
    std::unordered_set<const Node*> seen;
    std::vector<const Node*> pending{&node};
    int sources = 0;
    while (!pending.empty()) {
      const Node* next = pending.back();
      pending.pop_back();
      if (!seen.insert(next).second || is_converted_weight(*next)) continue;
      if (costs_[next->id].ends_epilogue) {
        ++sources;
      } else if (next->op->op_class == OpClass::Elementwise) {
        for (const Value input : next->inputs) pending.push_back(input.node);
      } else {
        return false;
      }
    }
    return sources == 1;
  }

  void visit_anchor(const Node& anchor) {
    if (!joins_its_reader(anchor)) {
      for (const Value result : anchor.results()) placement_.store(result);
    }
    // Each operand has an index of its own.
    for (const Value operand : anchor.inputs)
      add_reading(operand, add_route({&anchor, nullptr, -1, rough_size(operand.shape()), false}));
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
      readings = {add_route({&node, nullptr, -1, rough_size(node.types[0].shape), true})};
    }
    for (const int route : readings) {
      ++kernel_sizes_[routes_[route].kernel];
      for (int operand = 0; operand < node.inputs.size(); ++operand) {
        add_reading(node.inputs[operand], route_through(node, operand, route));
      }
    }
  }

  bool may_inline(const Node& node, const std::vector<int>& readings) {
    const NodeCost& cost = costs_[node.id];
    // Storing a broadcast would write its every repeat.
    if (node.is(ops::kBroadcast) || is_converted_source(node)) return true;
    // Unless its reader is the anchor's epilogue, this is what to store, and not the wide sums.
    if (const Node* anchor = anchor_of_narrowed_sums(node)) {
      const auto is_out_of_reach = [&](int route) {
        return !routes_[route].invertible || follows_later_anchor(*routes_[route].kernel, *anchor);
      };
      if (std::ranges::any_of(readings, is_out_of_reach)) return false;
    }
    if (are_padded_codes(node, readings)) return false;
    std::unordered_set<const Node*> kernels;
    double reads = 0;
    for (const int route : readings) {
      if (kernel_sizes_[routes_[route].kernel] >= kMostNodesInKernel) return false;
      kernels.insert(routes_[route].kernel);
      reads += routes_[route].reads;
    }
    const bool read_once = readings.empty() || (readings.size() == 1 && !repeats(readings[0]));
    const bool widens = node.is(ops::kCast) && bits_of(node.types[0].dtype) > bits_of(node.inputs[0].dtype());
    if (read_once || widens || is_simple_view(node)) return true;
    if (cost.ends_epilogue) return false;
    if (readings.size() > kMostReadings ||
        static_cast<double>(readings.size() - kernels.size()) * cost.nodes > kMostRepeatedNodes) {
      return false;
    }

    const StorageCosts price = policy_.storage_costs();
    const double size = rough_size(node.types[0].shape);
    const auto readers = static_cast<double>(kernels.size());
    const double bytes = size * static_cast<double>(bytes_of(node.types[0].dtype));
    const double recomputing = reads * cost.operations + (readers - 1) * cost.bytes * price.byte;
    const double storing = size * cost.operations + reads + (1 + readers) * bytes * price.byte + price.kernel;
    return recomputing <= storing;
  }

  /// Copying bytes costs less than much work at addresses that the padding has shifted out of step.
  bool are_padded_codes(const Node& node, const std::vector<int>& readings) const {
    constexpr double kMostOperations = 16;
    return node.is(ops::kCast) && bits_of(node.types[0].dtype) == 8 &&
           costs_[node.id].operations > kMostOperations && std::ranges::any_of(readings, [&](int route) {
             return routes_[route].view && routes_[route].view->is(ops::kPad);
           });
  }

  /// Whether the route may read an element many times.
  bool repeats(int route) const {
    for (; routes_[route].view; route = routes_[route].before) {
      if (routes_[route].view->is(ops::kBroadcast) || routes_[route].view->is(ops::kGather)) return true;
    }
    return false;
  }

  int route_through(const Node& node, int operand, int before) {
    // A gather reads its indices as an elementwise op would.
    if (node.op->op_class == OpClass::Elementwise || (node.is(ops::kGather) && operand > 0)) return before;
    for (const auto& [known_operand, route] : routes_[before].next) {
      if (known_operand == operand && map_alike(*routes_[route].view, node)) return route;
    }
    const Route& from = routes_[before];
    const int route =
        add_route({from.kernel, &node, before, from.reads, from.invertible && is_invertible_view(node)});
    routes_[before].next.emplace_back(operand, route);
    return route;
  }

  int add_route(const Route& route) {
    routes_.push_back(route);
    return static_cast<int>(routes_.size()) - 1;
  }

  void add_reading(Value value, int route) {
    std::vector<int>& readings = readings_[value];
    // Past the limit, every decision is the same.
    if (readings.size() <= kMostReadings && std::ranges::find(readings, route) == readings.end()) {
      readings.push_back(route);
    }
  }

  const Boundaries& boundaries_;
  const FusionPolicy& policy_;
  Placement& placement_;
  std::vector<NodeCost> costs_;
  std::vector<Route> routes_;
  std::unordered_map<Value, std::vector<int>> readings_;
  std::unordered_map<const Node*, int> kernel_sizes_;
  FusedAnchors fused_;
};

}  // namespace

FusedAnchors fuse(const Boundaries& boundaries, const FusionPolicy& policy, Placement& placement) {
  return Fuser(boundaries, policy, placement).run();
}

}  // namespace kiln
