#include "api/index_limit.h"

#include <algorithm>
#include <unordered_set>

#include "ir/ops.h"

namespace kiln {

std::optional<i64> index_limit(const Graph& graph, Value value) {
  std::optional<i64> limit;
  std::unordered_set<Value> copies = {value};
  for (const auto& node : graph.nodes()) {
    const bool indexes = node->is(ops::kGather) || node->is(ops::kScatter);
    const int first_index = node->is(ops::kScatter) ? 2 : 1;
    const bool passes_on =
        node->op->op_class == OpClass::View || node->is(ops::kCast) || node->is(ops::kSelect) || indexes;
    for (int operand = 0; operand < node->inputs.size(); ++operand) {
      if (!copies.contains(node->inputs[operand])) continue;
      if (indexes && operand >= first_index) {
        const Dim& size = node->inputs[0].dim(operand - first_index);
        const i64 length = size.is_static() ? size.constant() : 1;
        limit = std::min(limit.value_or(length), length);
      } else if (passes_on && is_integer(node->result().dtype()) &&
                 is_integer(node->inputs[operand].dtype())) {
        copies.insert(node->result());
      }
    }
  }
  return limit;
}

}  // namespace kiln
