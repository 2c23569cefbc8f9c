#include <array>

#include "ir/ops/infer.h"

namespace kiln {
namespace ops {
namespace {

std::vector<Type> infer_uniform(const Node& node, int arity, Domain domain) {
  require_operands(node, arity);
  const Value x = node.inputs.front();
  require_same_dtype(x, node.inputs.back());
  require_same_shape(x, node.inputs.back());
  require(domain_accepts(domain, is_float(x.dtype()), x.dtype() == DType::Bool), "{} does not take {}",
          node.op->name, x.dtype());
  return {{gives_bool(node.op->scalar) ? DType::Bool : x.dtype(), x.shape()}};
}

template <int kArity, Domain kDomain>
std::vector<Type> infer_uniform(const Node& node) {
  return infer_uniform(node, kArity, kDomain);
}

std::vector<Type> infer_select(const Node& node) {
  require_operands(node, 3);
  require(node.inputs[0].dtype() == DType::Bool, "the condition is {}, not bool", node.inputs[0].dtype());
  require_same_dtype(node.inputs[1], node.inputs[2]);
  for (const Value input : node.inputs) require_same_shape(node.inputs[0], input);
  return {node.inputs[1].type()};
}

std::vector<Type> infer_cast(const Node& node) {
  require_operands(node, 1);
  return {{node.attrs.dtype("dtype"), node.inputs[0].shape()}};
}

std::vector<Type> infer_bitcast(const Node& node) {
  std::vector<Type> types = infer_cast(node);
  require(bits_of(types[0].dtype) == bits_of(node.inputs[0].dtype()), "{} and {} differ in width",
          node.inputs[0].dtype(), types[0].dtype);
  return types;
}

}  // namespace

#define KILN_DEFINE(name, Name, arity, domain)                                                    \
  const OpDef k##Name{#name, OpClass::Elementwise, infer_uniform<arity, Domain::domain>, nullptr, \
                      ScalarOp::Name};
#define KILN_DEFINE_UNARY(name, Name, domain) KILN_DEFINE(name, Name, 1, domain)
#define KILN_DEFINE_BINARY(name, Name, domain) KILN_DEFINE(name, Name, 2, domain)
KILN_UNARY_OPS(KILN_DEFINE_UNARY)
KILN_BINARY_OPS(KILN_DEFINE_BINARY)

const OpDef kSelect{"select", OpClass::Elementwise, infer_select, nullptr, ScalarOp::Select};
const OpDef kCast{"cast", OpClass::Elementwise, infer_cast, nullptr, ScalarOp::Cast};
const OpDef kBitcast{"bitcast", OpClass::Elementwise, infer_bitcast, nullptr, ScalarOp::Bitcast};

#define KILN_ADDRESS(name, Name, domain) &k##Name,
const std::initializer_list<const OpDef*> kInEnumeratorOrder = {
    KILN_UNARY_OPS(KILN_ADDRESS) KILN_BINARY_OPS(KILN_ADDRESS) & kSelect, &kCast, &kBitcast};
const OpRegistration kElementwise(kInEnumeratorOrder);

}  // namespace ops

const OpDef& op_of(ScalarOp scalar) {
  ensure(scalar != ScalarOp::None, "not a scalar op");
  return *std::data(ops::kInEnumeratorOrder)[static_cast<int>(scalar) - 1];
}

}  // namespace kiln
