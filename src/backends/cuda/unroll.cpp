#include "backends/cuda/unroll.h"

#include <algorithm>

#include "passes/match.h"

namespace kiln::cuda {
namespace {

constexpr double kMostNodes = 1024;
/// Trips that read their number get kernels of their own, each of which has to be tuned.
constexpr double kMostDistinctTrips = 4;

/// Whether every trip runs, on values of the same types, and needs nothing of the host.
bool is_regular(const Node& loop, const Graph& body) {
  const auto is_control = [](const auto& node) { return node->op->op_class == OpClass::Control; };
  if (passes::splat(loop.inputs[1]) != 1 || passes::splat(body.outputs()[0].value) != 1 ||
      !loop.attrs.dims("defines").empty() || std::ranges::any_of(body.nodes(), is_control)) {
    return false;
  }
  for (std::size_t i = 1; i < body.inputs().size(); ++i) {
    const Type& type = loop.inputs[i + 1].type();
    if (body.inputs()[i].value.type() != type) return false;
    if (i <= loop.attrs.integer("carried") && body.outputs()[i].value.type() != type) return false;
  }
  return true;
}

bool reads_trip(const Graph& body) {
  const Value trip = body.inputs()[0].value;
  return std::ranges::count(body.outputs(), trip, &Port::value) > 0 ||
         std::ranges::any_of(body.nodes(),
                             [&](const auto& node) { return std::ranges::count(node->inputs, trip) > 0; });
}

}  // namespace

passes::Replacement unroll_loop(passes::Rewriter& rw, const Node& node) {
  if (!node.is(ops::kLoop)) return {};
  const Graph& body = *node.attrs.graph("body");
  const std::optional<Dim> limit = passes::splat_dim(node.inputs[0]);
  const double trips = limit && limit->is_static() ? static_cast<double>(limit->value())
                                                   : passes::splat(node.inputs[0]).value_or(0);
  if (trips < 1 || trips * static_cast<double>(body.nodes().size()) > kMostNodes || !is_regular(node, body) ||
      (trips > kMostDistinctTrips && reads_trip(body))) {
    return {};
  }

  const auto carried = static_cast<std::size_t>(node.attrs.integer("carried"));
  std::vector<Value> arguments(node.inputs.begin() + 1, node.inputs.end());
  std::vector<std::vector<Value>> rows(node.types.size());
  for (int trip = 0; trip < trips; ++trip) {
    arguments[0] = rw.scalar(trip, DType::I64);
    const std::vector<Value> outputs = rw.inline_graph(body, arguments);
    std::copy_n(outputs.begin() + 1, carried, arguments.begin() + 1);
    for (std::size_t i = carried; i < rows.size(); ++i) rows[i].push_back(rw.unsqueeze(outputs[i + 1], 0));
  }
  std::vector<Value> results;
  for (std::size_t i = 0; i < rows.size(); ++i)
    results.push_back(
        rw.restate_shape(i < carried ? arguments[i + 1] : rw.concat(rows[i], 0), node.types[i].shape));
  return results;
}

}  // namespace kiln::cuda
