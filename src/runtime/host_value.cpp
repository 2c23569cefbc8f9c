#include "runtime/host_value.h"

#include <algorithm>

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

}  // namespace kiln::runtime
