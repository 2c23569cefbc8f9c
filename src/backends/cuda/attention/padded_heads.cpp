// Heads of a size such as 10 or 30 lie unaligned in the projection that makes them, and would have to be
// copied. Further columns of weights make that projection leave a gap after each head instead.
#include "backends/cuda/attention/attention.h"
#include "backends/cuda/products/fused_ops.h"
#include "backends/cuda/products/product.h"

namespace kiln::cuda {
namespace {

constexpr int kMostSteps = 12;

/// Remakes values whose last axis holds runs of `size` elements, with the runs `pitch` apart.
class Spacer {
 public:
  Spacer(passes::Rewriter& rw, i64 size, i64 pitch) : rw_(rw), size_(size), pitch_(pitch) {}

  /// Null unless only views and elementwise work lie between the value and products with weights.
  Value spaced(Value value, int budget = kMostSteps) const {
    const Node& node = *value.node;
    if (budget == 0 || value.rank() == 0) return {};
    if (!proves_multiple(value.dim(-1), size_)) return {};
    if (node.is(ops::kBroadcast) && node.inputs[0].dim(-1) == 1) return with_operand(node, node.inputs[0]);
    if (node.is(ops::kConstant)) return spaced_constant(value);
    if (node.is(ops::kMatmul) || node.is(kNormalizedMatmul)) {
      const Value weights = node.inputs[1];
      if (weights.rank() != 2 || !rw_.is_constant(weights) || !is_plain_weights(weights)) return {};
      return rw_.emit(*node.op, {node.inputs[0], spaced_constant(weights)}, node.attrs).result();
    }
    // The gaps hold zeros, which a division would make infinite.
    const bool is_affine = node.is(ops::kAdd) || node.is(ops::kMul) || node.is(ops::kCast);
    if (!is_affine && !keeps_runs(node)) return {};
    std::vector<Value> operands;
    for (const Value input : node.inputs) {
      if (!operands.emplace_back(spaced(input, budget - 1))) return {};
    }
    return is_affine ? rw_.emit(*node.op, operands, node.attrs).result() : with_operand(node, operands[0]);
  }

 private:
  bool keeps_runs(const Node& node) const {
    if (node.is(ops::kTranspose)) return node.attrs.integers("perm").back() == node.result().rank() - 1;
    if (node.is(ops::kSlice))
      return node.attrs.dims("steps").back() == 1 && proves_multiple(node.attrs.dims("starts").back(), size_);
    return node.is(ops::kReshape) || node.is(ops::kBroadcast);
  }

  Shape widened(Shape dims) const {
    dims.back() = dims.back() / size_ * pitch_;
    return dims;
  }

  Value with_operand(const Node& view, Value operand) const {
    Attrs attrs = view.attrs;
    for (const char* name : {"shape", "starts"}) {
      if (attrs.has(name)) attrs.set({name, widened(attrs.dims(name))});
    }
    return rw_.emit(*view.op, {operand}, attrs).result();
  }

  Value spaced_constant(Value constant) const {
    const Value runs = rw_.reshape(constant, {constant.size() / size_, size_});
    return rw_.reshape(rw_.pad_axis(runs, 1, 0, pitch_ - size_, rw_.scalar(0, constant.dtype())),
                       widened(constant.shape()));
  }

  passes::Rewriter& rw_;
  i64 size_, pitch_;
};

}  // namespace

std::optional<Value> pad_heads(passes::Rewriter& rw, const Node& attention, const Target& /*target*/) {
  std::vector<Value> operands = attention.inputs;
  for (Value& heads : std::span(operands).first(Attention::kBias)) {
    const i64 size = heads.dim(3).value();
    const i64 pitch = round_up(size, kPieceBytes / static_cast<i64>(bytes_of(heads.dtype())));
    if (pitch % size == 0) continue;  // aligned already, or it would look like several heads next time
    if (const Value spaced = Spacer(rw, size, pitch).spaced(heads)) heads = rw.slice_axis(spaced, 3, 0, size);
  }
  if (operands == attention.inputs) return std::nullopt;
  return rw.emit(ops::kAttention, operands, attention.attrs).result();
}

}  // namespace kiln::cuda
