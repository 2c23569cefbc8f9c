#include <numeric>

#include "backends/cpu/tactics/product.h"
#include "backends/cpu/tactics/tactic.h"
#include "ir/builder.h"

namespace kiln::cpu {
namespace {

struct LeftOperand {
  Array array;
  Extents batch_extents;
};

class LeftReader {
 public:
  LeftReader(const LeftOperand& operand, const f32* data, i64 /*most_rows*/)
      : operand_(operand), data_(data) {}

  simd::LeftMatrix read(i64 batch, Range rows) const {
    const Extents& strides = operand_.array.strides;
    const i64 pitch = strides.end()[-2];
    return {data_ + offset_at(batch, operand_.batch_extents, strides) + rows.begin * pitch, pitch};
  }

 private:
  const LeftOperand& operand_;
  const f32* data_;
};

RightOperand right_operand(const Extents& shape, const Extents& strides, bool in_pairs) {
  const Extents batch(shape.begin(), shape.end() - 2);
  return {.panels = Panels(shape.end()[-2], shape.back(), {.run = shape.end()[-2], .in_pairs = in_pairs}),
          .batches = std::reduce(batch.begin(), batch.end(), i64{1}, std::multiplies()),
          .batch_extents = batch,
          .batch_strides = strides,
          .strides = {strides.end()[-2], strides.back()}};
}

bool runs_in_pairs(const Region& region, const Bindings& typical) {
  if (!weights_of(region, 1)) return false;
  const Extents shape = evaluate(region.operands[1].shape);
  const i64 depth = shape.end()[-2];
  return product(region.operands[1].shape) == depth * shape.back() &&
         pairs_pay(*region.anchor, region.operands[0].shape.end()[-2].evaluate(typical), depth, shape.back(),
                   depth);
}

class MatmulKernel : public HostKernel {
 public:
  MatmulKernel(const Region& region, const Bindings& typical)
      : in_pairs_(runs_in_pairs(region, typical)),
        rows_(region.operands[0].shape.end()[-2]),
        right_shape_(region.operands[1].shape),
        left_(array_of(region, 0)),
        right_(array_of(region, 1)),
        epilogue_(region.epilogue,
                  {axis_range(0, std::ssize(right_shape_) - 1), {std::ssize(right_shape_) - 1}}, typical) {
    // Weights that are repeated over the batch would be packed as many times.
    const f32* weights = weights_of(region, 1);
    if (weights && product(right_shape_).value() <= region.buffers[right_.buffer].size.value()) {
      packed_ = right_operand(evaluate(right_shape_), evaluate(right_.strides), in_pairs_)
                    .packed(weights, in_pairs_);
      unread_buffer_ = unshared_buffer_of(region, 1);
    }
  }

  Task bind(const Bindings& sizes) const override {
    const Array right(right_, sizes);
    RightOperand operand = right_operand(evaluate(right_shape_, sizes), right.strides, in_pairs_);
    LeftOperand left{{left_, sizes}, operand.batch_extents};
    TiledProduct product(rows_.evaluate(sizes), std::move(operand), packed_, {epilogue_, sizes});
    return [left = std::move(left), right, product = std::move(product)](const Call& call) {
      product.run<LeftReader>(call, left, left.array.floats(call), right.floats(call));
    };
  }

 private:
  bool in_pairs_;
  Dim rows_;
  Shape right_shape_;
  Strided left_, right_;
  Epilogue epilogue_;
  PackedWeights packed_;
};

OperandNeed need(const Node& node, int operand) {
  const Value value = node.inputs[operand];
  return operand == 0 ? contiguous_along_last(value, axis_range(0, value.rank())) : any_array(value);
}

}  // namespace

const Tactic kMatmulTactic{
    // With one column, all but one lane would be idle; the definition's reduction fills them.
    .takes = [](const Node& node) { return computes_in_f32(node) && node.result().dim(-1) != 1; },
    .need = need,
    .result_order = [](const Node& node) { return axis_range(0, node.result().rank()); },
    .choose =
        [](const Region& region, const Bindings& typical) {
          return choice_of<MatmulKernel>(runs_in_pairs(region, typical) ? "matmul in pairs" : "matmul");
        },
    .needs_f32 = true,
};

}  // namespace kiln::cpu
