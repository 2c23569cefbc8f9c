#include "runtime/host_value.h"

#include <algorithm>
#include <unordered_map>

#include "compiler/size_rules.h"
#include "compiler/weights.h"
#include "ir/ops.h"
#include "reference/interpreter.h"

namespace kiln::runtime {
namespace {

/// Interpreting more nodes than this would take longer than waiting.
constexpr std::size_t kMostNodes = 32;

bool host_can_compute(const Node& node) {
  const OpClass kind = node.op->op_class;
  if (node.is(ops::kInput) || kind == OpClass::Control || kind == OpClass::Named) return false;
  const Dim size = node.result().size();
  return size.is_static() && size.value() <= compiler::kMostHostElements;
}

}  // namespace

HostValue::HostValue(Value value) : value_(value), recipe_{value.node} {
  for (std::size_t next = 0; next < recipe_.size(); ++next) {
    const Node& node = *recipe_[next];
    if (recipe_.size() > kMostNodes || !host_can_compute(node)) {
      recipe_.clear();
      return;
    }
    for (const Value input : node.inputs) {
      if (std::ranges::count(recipe_, input.node) == 0) recipe_.push_back(input.node);
    }
  }
  std::ranges::sort(recipe_, {}, &Node::id);
}

Tensor HostValue::read(const Bindings& sizes, const void* address, Workspace& workspace) const {
  if (recipe_.empty()) {
    Tensor result(value_.dtype(), evaluate(value_.shape(), sizes));
    workspace.copy(result.data(), address, static_cast<i64>(result.bytes()));
    workspace.wait();
    return result;
  }
  Bindings bindings = sizes;
  std::vector<Tensor> results;
  for (const Node* node : recipe_) {
    std::vector<Tensor> operands;
    for (const Value input : node->inputs)
      operands.push_back(results[std::ranges::find(recipe_, input.node) - recipe_.begin()]);
    results.push_back(reference::evaluate_node(*node, operands, bindings).front());
  }
  return results.back();
}

void bind_known_sizes(const Graph& graph, const std::map<std::string, Tensor>& inputs, Bindings& sizes) {
  std::unordered_map<Value, Tensor> known;
  for (const auto& [name, value] : graph.inputs()) {
    if (!inputs.contains(name)) continue;
    const Tensor& given = known[value] = inputs.at(name);
    require(given.shape() == evaluate(value.shape(), sizes), "input '{}' is {}, not {}", name, value.type(),
            given.shape());
  }
  for (const auto& node : graph.nodes()) {
    const bool binds = node->is(ops::kBind);
    bool ready = (binds || host_can_compute(*node)) &&
                 std::ranges::all_of(node->inputs, [&](Value x) { return known.contains(x); });
    if (!binds)
      for_each_dim(*node, [&](const Dim& size) { ready = ready && compiler::all_bound(size, sizes); });
    if (!ready) continue;
    std::vector<Tensor> operands;
    for (const Value x : node->inputs) operands.push_back(known.at(x));
    const std::vector<Tensor> results = reference::evaluate_node(*node, operands, sizes);
    if (!binds) known[node->result()] = results.front();
  }
}

}  // namespace kiln::runtime
