#include "ir/ops/infer.h"

namespace kiln::ops {
namespace {

/// Checks the indices that follow the first `leading` operands, and gives their shape.
const Shape& index_shape(const Node& node, int leading) {
  require(!node.inputs.empty() && node.inputs[0].rank() > 0, "{} needs data with an axis", node.op->name);
  require_operands(node, leading + node.inputs[0].rank());
  for (const Value index : std::span(node.inputs).subspan(leading)) {
    require(index.dtype() == DType::I64, "an index is {}, not i64", index.dtype());
    require_same_shape(index, node.inputs.back());
  }
  return node.inputs.back().shape();
}

std::vector<Type> infer_gather(const Node& node) {
  const Shape& shape = index_shape(node, 1);
  return {{node.inputs[0].dtype(), shape}};
}

std::vector<Type> infer_scatter(const Node& node) {
  index_shape(node, 2);
  require_same_dtype(node.inputs[0], node.inputs[1]);
  require_same_shape(node.inputs[1], node.inputs[2]);
  combiner_of(node);
  return {node.inputs[0].type()};
}

}  // namespace

const OpDef kGather{"gather", OpClass::Gather, infer_gather};
const OpDef kScatter{"scatter", OpClass::Scatter, infer_scatter};
const OpRegistration kIndexing{&kGather, &kScatter};

}  // namespace kiln::ops
