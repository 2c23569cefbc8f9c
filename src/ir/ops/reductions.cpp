#include <cmath>
#include <limits>

#include "base/dispatch.h"
#include "ir/ops/infer.h"

namespace kiln {

ScalarOp combiner_of(const Node& node) {
  const std::string& name = node.attrs.text("combine");
  for (const ScalarOp op : {ScalarOp::Add, ScalarOp::Mul, ScalarOp::Min, ScalarOp::Max}) {
    if (op_of(op).name == name) return op;
  }
  require(name == "replace" && node.is(ops::kScatter), "{} cannot combine by '{}'", node.op->name, name);
  return ScalarOp::None;
}

namespace {

/// Integers saturate by themselves, but a float type without infinities would give NaN.
Tensor nearest_to(double infinity, DType dtype) {
  const Tensor nearest = Tensor::of(dtype, {}, {infinity});
  return dispatch(dtype, [&]<class Stored>(Stored) -> Tensor {
    if constexpr (requires { Stored::kLargest; }) {
      if (std::isnan(nearest.to_doubles()[0]))
        return Tensor::of(dtype, {}, {std::copysign(Stored{Stored::kLargest}.get(), infinity)});
    }
    return nearest;
  });
}

}  // namespace

Tensor identity_of(ScalarOp combiner, DType dtype) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  switch (combiner) {
    case ScalarOp::Mul: return Tensor::of(dtype, {}, {1});
    case ScalarOp::Min: return nearest_to(kInfinity, dtype);
    case ScalarOp::Max: return nearest_to(dtype == DType::Bool ? 0 : -kInfinity, dtype);
    default: return Tensor::of(dtype, {}, {0});
  }
}

namespace ops {
namespace {

Type combined_type(const Node& node) {
  require_operands(node, 1);
  const ScalarOp combiner = combiner_of(node);
  require(node.inputs[0].dtype() != DType::Bool || combiner == ScalarOp::Min || combiner == ScalarOp::Max,
          "bool combines only by min or max");
  return node.inputs[0].type();
}

std::vector<Type> infer_reduce(const Node& node) {
  Type type = combined_type(node);
  for (const i64 axis : axes_attr(node, node.inputs[0].rank())) type.shape[axis] = 1;
  return {type};
}

std::vector<Type> infer_scan(const Node& node) {
  const Type type = combined_type(node);
  axis_attr(node, node.inputs[0].rank());
  return {type};
}

std::vector<Type> infer_argsort(const Node& node) {
  require_operands(node, 1);
  axis_attr(node, node.inputs[0].rank());
  return {{DType::I64, node.inputs[0].shape()}};
}

}  // namespace

const OpDef kReduce{"reduce", OpClass::Reduce, infer_reduce};
const OpDef kScan{"scan", OpClass::Scan, infer_scan};
const OpDef kArgsort{"argsort", OpClass::Sort, infer_argsort};
const OpRegistration kReductions{&kReduce, &kScan, &kArgsort};

}  // namespace ops
}  // namespace kiln
