// The product of 16-bit floats and weights of 4 or 8 bits, which stay so until they are in registers.
#include "backends/cuda/families/plain_product.h"
#include "backends/cuda/families/programs.h"
#include "backends/cuda/products/fused_ops.h"
#include "backends/cuda/products/product.h"
#include "backends/cuda/products/tactics.h"
#include "passes/constants.h"
#include "passes/quantized/coded.h"

namespace kiln::cuda {
namespace {

/// One product of the tensor cores has one scale for each column.
constexpr i64 kLeastBlock = 16;

std::vector<Type> infer(const Node& node) {
  return {{DType::F32, {node.inputs[0].dim(0), node.inputs[1].dim(1)}}};
}

std::vector<Value> define(Builder& b, const Node& node) {
  const Value codes = node.inputs[1];
  const auto spread = [&](Value table) {
    const Shape repeated{table.dim(0), node.attrs.integer("block"), table.dim(1)};
    return b.slice_axis(b.flatten(b.broadcast_to(b.unsqueeze(table, 1), repeated), 0, 2), 0, 0, codes.dim(0));
  };
  const Value centered = b.sub(b.cast(codes, node.inputs[0].dtype()), spread(node.inputs[3]));
  return {b.matmul(node.inputs[0], b.mul(centered, spread(node.inputs[2])), DType::F32)};
}

/// The matmul's plain kernel, with the unpacking in the program of its operand.
std::vector<Proposal> plain_coded_matmul(const Problem& problem) {
  Node matmul = problem.anchor();
  matmul.op = &ops::kMatmul;
  Region region = problem.region;
  region.anchor = &matmul;
  Program& w = region.operands[1];
  const auto apply = [&](ScalarOp op, std::vector<int> args) {
    w.result = add_scalar(w, op, matmul.inputs[0].dtype(), std::move(args));
  };
  const auto by_block = [&](int operand) {
    return add_program(w, region.operands[operand].reindexed(w.shape, [&](const Shape& i) {
      return Shape{i[0] / matmul.attrs.integer("block"), i[1]};
    }));
  };
  apply(ScalarOp::Cast, {w.result});
  apply(ScalarOp::Sub, {w.result, by_block(3)});
  apply(ScalarOp::Mul, {w.result, by_block(2)});
  return plain_matmul({region, problem.typical, problem.target});
}

OperandNeed need(const Node& node, int operand, const Target& target) {
  return operand == 0 ? matmul_need(node, operand, target)
                      : OperandNeed{true, [](const Strided&) { return true; }};
}

const FamilyRegistration kFamily({.op = &kCodedMatmul,
                                  .need = need,
                                  .result_order = matmul_order,
                                  .is_batched = only_first,
                                  .tactics = {plain_coded_matmul, wgmma_product, mma_product,
                                              streamed_product}});

}  // namespace

const OpDef kCodedMatmul{"coded_matmul", OpClass::Named, infer, define};

std::optional<Value> take_in_codes(passes::Rewriter& rw, const Node& matmul, const Target& target) {
  if (!matmul.is(ops::kMatmul) || !runs_on_tensor_cores(matmul, target)) return std::nullopt;
  const Value a = matmul.inputs[0];
  if (bits_of(a.dtype()) != 16 || rw.is_constant(a)) return std::nullopt;
  const std::optional<passes::BlockWeights> w = passes::block_weights(rw, matmul.inputs[1]);
  if (!w || !is_integer(w->codes.dtype())) return std::nullopt;
  const bool has_blocks = w->scales.dim(0) != 1;
  if (has_blocks && w->block % kLeastBlock != 0) return std::nullopt;

  // Folding would leave a table of equal numbers as a broadcast, which cannot be packed.
  const auto stored = [&](Value value, DType dtype) {
    return rw.constant(passes::evaluate_constant(*rw.cast(value, dtype).node).at(0));
  };
  // Each column's largest scale is applied to its sums, so the others are well inside the range of f16.
  const Value largest =
      has_blocks ? rw.max(rw.reduce(ScalarOp::Max, rw.abs(w->scales), {0}), 0x1p-100) : w->scales;
  const auto filled = [&](double value) {
    return rw.broadcast_to(rw.scalar(value, DType::F32), w->scales.shape());
  };
  const Value sums = rw.emit(kCodedMatmul,
                             {a, rw.cast(w->codes, bits_of(w->codes.dtype()) <= 4 ? DType::I4 : DType::I8),
                              stored(has_blocks ? rw.div(w->scales, largest) : filled(1), a.dtype()),
                              stored(w->zeros ? w->zeros : filled(0), a.dtype())},
                             {{"block", w->block}})
                         .result();
  return rw.cast(rw.mul(sums, largest), matmul.types[0].dtype);
}

}  // namespace kiln::cuda
