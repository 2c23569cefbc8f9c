#include "backends/cpu/tactics/log_softmax.h"

#include "backends/cpu/simd/rows.h"
#include "backends/cpu/tactics/rows.h"
#include "ir/ops.h"
#include "passes/match.h"

namespace kiln::cpu {
namespace {

using passes::operand_of;
using passes::unbroadcast;

std::vector<Type> infer(const Node& node) { return {node.inputs.at(0).type()}; }

std::vector<Value> define(Builder& b, const Node& node) {
  const Extents axes{node.attrs.integer("axis")};
  const Value shifted = b.sub(node.inputs[0], b.reduce(ScalarOp::Max, node.inputs[0], axes));
  return {b.sub(shifted, b.log(b.sum(b.exp(shifted), axes)))};
}

const OpRegistration kOwnOps{&kLogSoftmax};

/// The reduction by `combiner` that makes `value`, or null.
const Node* reduction(Value value, ScalarOp combiner) {
  const Node* node = value ? value.made_by(ops::kReduce) : nullptr;
  return node && combiner_of(*node) == combiner ? node : nullptr;
}

/// The maximum of x along one axis, if `node` is (x - maximum) - log(sum(exp(x - maximum))). Otherwise null.
const Node* maximum_in(const Node& node) {
  const Node* shift = node.is(ops::kSub) ? node.inputs[0].made_by(ops::kSub) : nullptr;
  if (!shift) return nullptr;
  const Node* sum = reduction(operand_of(unbroadcast(node.inputs[1]), ops::kLog), ScalarOp::Add);
  const Node* maximum = reduction(unbroadcast(shift->inputs[1]), ScalarOp::Max);
  if (!sum || !maximum) return nullptr;
  const Extents axes = maximum->attrs.integers("axes");
  const bool matches = maximum->inputs[0] == shift->inputs[0] && axes.size() == 1 &&
                       operand_of(sum->inputs[0], ops::kExp) == shift->result() &&
                       sum->attrs.integers("axes") == axes;
  return matches ? maximum : nullptr;
}

RowOp row_op(const Node& node) {
  return {{node.attrs.integer("axis")}, 1, [](void* results, const void* values, i64 rows, i64 length, i64) {
            simd::log_softmax(static_cast<f32*>(results), static_cast<const f32*>(values), rows, length);
          }};
}

}  // namespace

constinit const OpDef kLogSoftmax{"cpu_log_softmax", OpClass::Named, infer, define};

const Tactic kLogSoftmaxTactic{
    .choose = [](const Region&, const Bindings&) { return row_choice<row_op>("log softmax"); }};

bool ends_log_softmax(const Node& node) {
  const Node* maximum = maximum_in(node);
  return maximum && node.types[0].dtype == DType::F32 &&
         node.result().dim(maximum->attrs.integers("axes")[0]).bounds().high >= kShortestRow;
}

passes::Replacement join_log_softmax(passes::Rewriter& rw, const Node& node) {
  if (!ends_log_softmax(node)) return {};
  const Node& maximum = *maximum_in(node);
  return rw.emit(kLogSoftmax, maximum.inputs, {{"axis", maximum.attrs.integers("axes")[0]}}).result();
}

}  // namespace kiln::cpu
