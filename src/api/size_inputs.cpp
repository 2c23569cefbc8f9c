#include "api/size_inputs.h"

#include <algorithm>

#include "ir/ops.h"

namespace kiln {
namespace {

constexpr i64 kMostSizes = 64;

bool could_hold_sizes(Value input) {
  return is_integer(input.dtype()) && input.rank() <= 1 && input.size().is_static() &&
         input.size().value() <= kMostSizes;
}

}  // namespace

std::vector<std::string> size_inputs(const Graph& graph) {
  const auto& nodes = graph.nodes();
  std::vector<bool> from_data(nodes.size()), gives_sizes(nodes.size());
  for (const auto& node : nodes) {
    from_data[node->id] =
        node->is(ops::kInput)
            ? !could_hold_sizes(node->result())
            : std::ranges::any_of(node->inputs, [&](Value x) { return from_data[x.node->id]; });
  }
  for (std::size_t id = nodes.size(); id-- > 0;) {
    if (!gives_sizes[id] && (!nodes[id]->is(ops::kBind) || from_data[id])) continue;
    for (const Value x : nodes[id]->inputs) gives_sizes[x.node->id] = true;
  }
  std::vector<std::string> names;
  for (const auto& [name, value] : graph.inputs()) {
    if (gives_sizes[value.node->id]) names.push_back(name);
  }
  return names;
}

}  // namespace kiln
