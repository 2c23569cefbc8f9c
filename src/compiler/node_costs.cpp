#include "compiler/node_costs.h"

#include <algorithm>

#include "compiler/index_map.h"
#include "ir/ops.h"

namespace kiln {
namespace {

constexpr int kNowhere = -1;

bool fits_epilogue(const Node& node) {
  return node.op->op_class == OpClass::Elementwise || is_invertible_view(node);
}

/// By node, the first later node through which all its uses pass, if only epilogue work lies on the way.
std::vector<int> meeting_points(const Graph& graph) {
  constexpr int kLongestSearch = 256;
  constexpr int kUnused = -2;
  const auto& nodes = graph.nodes();
  std::vector<int> meets(nodes.size(), kUnused);
  const auto common = [&](int a, int b) {
    for (int steps = 0; a != b; ++steps) {
      if (a < 0 || b < 0 || steps == kLongestSearch) return kNowhere;
      int& earlier = a < b ? a : b;
      earlier = meets[earlier];
    }
    return a;
  };
  for (const Port& output : graph.outputs()) meets[output.value.node->id] = kNowhere;
  for (auto user = nodes.rbegin(); user != nodes.rend(); ++user) {
    const int way = fits_epilogue(**user) ? (*user)->id : kNowhere;
    for (const Value input : (*user)->inputs) {
      int& known = meets[input.node->id];
      known = known == kUnused ? way : common(known, way);
    }
  }
  return meets;
}

double own_operations(const Node& node) {
  constexpr double kSlowFunction = 10;
  constexpr double kScatteredLoad = 8;
  if (node.is(ops::kGather)) return kScatteredLoad;
  if (node.op->op_class == OpClass::View)
    return is_simple_view(node) ? 0 : static_cast<double>(node.inputs.size());
  const ScalarOp op = node.op->scalar;
  const bool slow =
      (op >= ScalarOp::Sqrt && op <= ScalarOp::Gelu) || (op >= ScalarOp::Div && op <= ScalarOp::Pow);
  return slow ? kSlowFunction : 1;
}

}  // namespace

bool is_anchor(const Node& node) {
  switch (node.op->op_class) {
    case OpClass::Scatter:
    case OpClass::Reduce:
    case OpClass::Scan:
    case OpClass::Sort:
    case OpClass::Named: return true;
    default: return false;
  }
}

bool is_converted_source(const Node& node) {
  constexpr int kLongestWay = 4;
  const Node* source = &node;
  for (int i = 0; i < kLongestWay && (source->is(ops::kCast) || is_simple_view(*source)); ++i)
    source = source->inputs[0].node;
  return source->op->op_class == OpClass::Source;
}

double rough_size(const Shape& shape) {
  constexpr i64 kTypicalExtent = 256;
  double size = 1;
  for (const Dim& extent : shape) {
    size *= static_cast<double>(extent.is_static() ? extent.value()
                                                   : std::min(extent.bounds().high, kTypicalExtent));
  }
  return size;
}

std::vector<NodeCost> node_costs(const Graph& graph) {
  const std::vector<int> meets = meeting_points(graph);
  std::vector<NodeCost> costs(graph.nodes().size());
  for (const auto& node : graph.nodes()) {
    for (const Value input : node->inputs) ++costs[input.node->id].users;
  }

  for (const auto& node : graph.nodes()) {
    NodeCost& cost = costs[node->id];
    cost.ends_epilogue |= is_anchor(*node);
    if (cost.ends_epilogue && meets[node->id] >= 0) costs[meets[node->id]].ends_epilogue = true;
    if (cost.ends_epilogue || node->op->op_class == OpClass::Source || node->op->op_class == OpClass::Control)
      continue;

    cost = {.users = cost.users, .operations = own_operations(*node), .nodes = 1};
    const double size = rough_size(node->types[0].shape);
    for (const Value input : node->inputs) {
      const NodeCost& before = costs[input.node->id];
      const double input_size = rough_size(input.shape());
      const double share_read = input_size > size ? size / input_size : 1;
      const bool stored = before.ends_epilogue || input.node->op->op_class == OpClass::Control ||
                          input.made_by(ops::kInput) || (input.made_by(ops::kConstant) && input_size > 1);
      cost.bytes += share_read * (stored ? input_size * static_cast<double>(bytes_of(input.dtype()))
                                         : before.bytes / before.users);
      cost.operations += before.operations / before.users;
      cost.nodes += before.nodes / before.users;
    }
    // Integer arithmetic on positions becomes part of an address.
    if (cost.bytes == 0 && node->types[0].dtype == DType::I64 && !node->is(ops::kCast))
      cost.operations -= own_operations(*node);
  }
  return costs;
}

}  // namespace kiln
