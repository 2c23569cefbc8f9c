// Matrix products and attention.
#include <limits>

#include "base/dispatch.h"
#include "ir/builder.h"
#include "ir/ops/infer.h"

namespace kiln::ops {
namespace {

std::vector<Type> infer_matmul(const Node& node) {
  require_operands(node, 2);
  const Value a = node.inputs[0];
  const Value b = node.inputs[1];
  require_multipliable(a, b);
  require(a.rank() >= 2 && a.rank() == b.rank() && a.dim(-1) == b.dim(-2) &&
              std::equal(a.shape().begin(), a.shape().end() - 2, b.shape().begin()),
          "shapes {} and {} cannot be multiplied", a.shape(), b.shape());
  Shape shape = a.shape();
  shape.back() = b.dim(-1);
  return {{node.attrs.dtype("dtype"), shape}};
}

std::vector<Value> define_matmul(Builder& b, const Node& node) {
  const Type& type = node.types[0];
  const DType wide = compute_type(type.dtype);
  const int rank = node.inputs[0].rank();
  const Value rows = b.unsqueeze(b.cast(node.inputs[0], wide), rank);
  const Value columns = b.unsqueeze(b.cast(node.inputs[1], wide), rank - 2);
  return {b.cast(b.reshape(b.sum(b.mul(rows, columns), {rank - 1}), type.shape), type.dtype)};
}

std::vector<Type> infer_attention(const Node& node) {
  if (node.inputs.size() != 4) require_operands(node, 3);
  const Value q = node.inputs[0];
  const Value k = node.inputs[1];
  const Value v = node.inputs[2];
  require_same_dtype(q, k);
  require_same_dtype(q, v);
  node.attrs.real("scale");
  require(is_float(q.dtype()) && q.rank() == 4 && k.rank() == 4 && v.rank() == 4 && q.dim(0) == k.dim(0) &&
              q.dim(3) == k.dim(3) && proves_multiple(q.dim(1), k.dim(1)) &&
              std::equal(k.shape().begin(), k.shape().end() - 1, v.shape().begin()),
          "queries {}, keys {} and values {} do not match", q.type(), k.type(), v.type());
  const Shape scores{q.dim(0), q.dim(1), q.dim(2), k.dim(2)};
  require(node.inputs.size() == 3 || (node.inputs[3].shape() == scores && is_float(node.inputs[3].dtype())),
          "the bias must be floats of shape {}", scores);
  return {{q.dtype(), {q.dim(0), q.dim(1), q.dim(2), v.dim(3)}}};
}

std::vector<Value> define_attention(Builder& b, const Node& node) {
  const Value q = node.inputs[0];
  const DType wide = compute_type(q.dtype());
  const auto for_each_query_head = [&](Value x) {
    const Shape shared{x.dim(0), x.dim(1), q.dim(1) / x.dim(1), x.dim(2), x.dim(3)};
    return b.flatten(b.broadcast_to(b.unsqueeze(x, 2), shared), 1, 3);
  };
  const auto multiply = [&](Value left, Value right, DType dtype) {
    Attrs attrs{{"dtype", dtype}};
    if (node.attrs.flag("tf32")) attrs.set({"tf32", true});
    return b.emit(kMatmul, {left, right}, attrs).result();
  };
  const Value keys = b.transpose(for_each_query_head(node.inputs[1]), {0, 1, 3, 2});
  Value scores = b.mul(multiply(q, keys, wide), node.attrs.real("scale"));
  if (node.inputs.size() == 4) scores = b.add(scores, b.cast(node.inputs[3], wide));
  Value weights = b.softmax(scores, 3);
  if (node.attrs.flag("zero_masked_rows")) {
    const Value masked =
        b.equal(b.reduce(ScalarOp::Max, scores, {3}), -std::numeric_limits<double>::infinity());
    weights = b.select(masked, 0, weights);
  }
  return {multiply(b.cast(weights, q.dtype()), for_each_query_head(node.inputs[2]), q.dtype())};
}

}  // namespace

const OpDef kMatmul{"matmul", OpClass::Named, infer_matmul, define_matmul};
const OpDef kAttention{"attention", OpClass::Named, infer_attention, define_attention};
const OpRegistration kProducts{&kMatmul, &kAttention};

}  // namespace kiln::ops
