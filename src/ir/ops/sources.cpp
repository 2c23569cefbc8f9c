#include "ir/ops/infer.h"

namespace kiln::ops {
namespace {

std::vector<Type> infer_input(const Node& node) {
  require_operands(node, 0);
  return {{node.attrs.dtype("dtype"), node.attrs.dims("shape")}};
}

std::vector<Type> infer_constant(const Node& node) {
  require_operands(node, 0);
  const Tensor& value = node.attrs.tensor("value");
  return {{value.dtype(), to_shape(value.shape())}};
}

std::vector<Type> infer_dims(const Node& node) {
  require_operands(node, 0);
  const Shape& shape = node.attrs.dims("shape");
  dims_attr(node, "values", product(shape).value());
  return {{DType::I64, shape}};
}

std::vector<Type> infer_iota(const Node& node) {
  require_operands(node, 0);
  const Shape& shape = node.attrs.dims("shape");
  axis_attr(node, static_cast<int>(shape.size()));
  return {{DType::I64, shape}};
}

}  // namespace

const OpDef kInput{"input", OpClass::Source, infer_input};
const OpDef kConstant{"constant", OpClass::Source, infer_constant};
const OpDef kDims{"dims", OpClass::Source, infer_dims};
const OpDef kIota{"iota", OpClass::Source, infer_iota};
const OpRegistration kSources{&kInput, &kConstant, &kDims, &kIota};

}  // namespace kiln::ops
