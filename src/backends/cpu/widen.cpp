#include "backends/cpu/widen.h"

#include "backends/cpu/tactics/onednn.h"
#include "base/dispatch.h"
#include "ir/builder.h"
#include "passes/match.h"

namespace kiln::cpu {
namespace {

DType widened(DType dtype) { return is_half(dtype) ? DType::F32 : dtype; }

class Widener {
 public:
  Widener(Graph& result, Builder* outer) : b_(result, outer) {}

  void run(const Graph& graph) {
    for (const auto& node : graph.nodes()) {
      const Builder::Scope scope(b_, *node);
      results_.push_back(translate(*node));
    }
    for (const auto& [name, value] : graph.outputs()) b_.output(name, as(value, value.dtype()));
  }

 private:
  Value as(Value old, DType dtype) {
    const Builder::Scope scope(b_, *old.node);
    return b_.cast(results_[old.node->id][old.index], dtype);
  }

  std::vector<Value> translate(const Node& node) {
    const bool keeps_types =
        node.op->op_class == OpClass::Control || node.is(ops::kBitcast) || node.attrs.has(kOnOnednn);
    std::vector<Value> operands;
    for (const Value input : node.inputs)
      operands.push_back(as(input, keeps_types ? input.dtype() : widened(input.dtype())));

    Attrs attrs = node.attrs;
    for (const auto& [name, value] : node.attrs.entries()) {
      if (const GraphPtr* nested = std::get_if<GraphPtr>(&value))
        attrs.set({name, GraphPtr(translate(**nested))});
    }
    const bool must_round =
        node.is(ops::kInput) || node.is(ops::kBitcast) || (node.is(ops::kCast) && !node.narrowed);
    if (attrs.has("dtype") && !must_round) attrs.set({"dtype", widened(attrs.dtype("dtype"))});
    if (node.is(ops::kCast) && attrs.dtype("dtype") == operands[0].dtype()) return operands;
    // What was allowed 16 bits is allowed 19.
    if (passes::is_product(node) && !keeps_types && is_half(node.inputs[0].dtype()))
      attrs.set({"tf32", true});
    return b_.emit(*node.op, std::move(operands), std::move(attrs)).results();
  }

  std::shared_ptr<Graph> translate(const Graph& nested) {
    auto result = std::make_shared<Graph>();
    Widener(*result, &b_).run(nested);
    return result;
  }

  Builder b_;
  std::vector<std::vector<Value>> results_;  ///< by old node; each is of its old type or of the wide one
};

}  // namespace

Graph widen_halves(const Graph& graph) {
  Graph result;
  Widener(result, nullptr).run(graph);
  return result;
}

}  // namespace kiln::cpu
