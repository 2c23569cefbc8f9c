// The product after a squeeze-and-excite gate, which multiplies by the gate on the way to the tensor cores.
#include <algorithm>

#include "backends/cuda/families/plain_product.h"
#include "backends/cuda/families/programs.h"
#include "backends/cuda/products/fused_ops.h"
#include "backends/cuda/products/product.h"
#include "backends/cuda/products/tactics.h"
#include "passes/match.h"

namespace kiln::cuda {
namespace {

/// With more filters, the kernels for ordinary products gain more than the pass over memory costs.
constexpr i64 kMostFilters = 768;
/// Tiles do not span images, and would be mostly empty.
constexpr i64 kLeastPixels = 16;
/// The gate stays in shared memory.
constexpr i64 kMostChannels = 4096;

std::vector<Type> infer(const Node& node) {
  return {{node.attrs.dtype("dtype"), {node.inputs[0].dim(0), node.inputs[0].dim(1), node.inputs[1].dim(2)}}};
}

std::vector<Value> define(Builder& b, const Node& node) {
  return {b.emit(ops::kMatmul, {b.mul(node.inputs[0], node.inputs[2]), node.inputs[1]}, node.attrs).result()};
}

/// The matmul's plain kernel, with the gate in the program of its operand.
std::vector<Proposal> plain_gated_matmul(const Problem& problem) {
  Node matmul = problem.anchor();
  matmul.op = &ops::kMatmul;
  Region region = problem.region;
  region.anchor = &matmul;
  Program& a = region.operands[0];
  const int gate = add_program(
      a, region.operands[2].reindexed(a.shape, [](const Shape& i) { return Shape{i[0], 0, i[2]}; }));
  a.result = add_scalar(a, ScalarOp::Mul, matmul.inputs[0].dtype(), {a.result, gate});
  return plain_matmul({region, problem.typical, problem.target});
}

const FamilyRegistration kFamily({.op = &kGatedMatmul,
                                  .need = matmul_need,
                                  .result_order = matmul_order,
                                  .is_batched = [](int /*operand*/) { return true; },
                                  .tactics = {plain_gated_matmul, wgmma_product, mma_product}});

}  // namespace

const OpDef kGatedMatmul{"gated_matmul", OpClass::Named, infer, define};

std::optional<Value> take_in_gate(passes::Rewriter& rw, const Node& conv, const Target& /*target*/) {
  const Value gated = conv.inputs[0];
  const Value w = conv.inputs[1];
  const Dim pixels = product(std::span(gated.shape()).subspan(2));
  if (bits_of(gated.dtype()) < 16 || !gated.made_by(ops::kMul) || rw.uses(gated) != 1 ||
      !is_pointwise(conv) || !rw.is_constant(w) || !is_plain_weights(w) ||
      pixels.bounds().high < kLeastPixels || w.dim(1).value() > kMostChannels ||
      w.dim(0).value() > kMostFilters) {
    return std::nullopt;
  }

  const Dim& images = gated.dim(0);
  Shape per_channel(gated.rank(), 1);
  std::copy_n(gated.shape().begin(), 2, per_channel.begin());
  for (const int side : {0, 1}) {
    const Value gate = passes::unbroadcast(gated.node->inputs[side]);
    if (gate.shape() != per_channel) continue;
    const Value x = rw.transpose(rw.flatten(gated.node->inputs[1 - side], 2, gated.rank()), {0, 2, 1});
    const Value columns = rw.transpose(rw.reshape(w, {1, w.dim(0), w.dim(1)}), {0, 2, 1});
    const bool checked = gated.node->narrowed && gated.dtype() == DType::F16 &&
                         !passes::viewed(passes::uncast(gate)).made_by(ops::kSigmoid);
    const Value result =
        rw.emit(kGatedMatmul,
                {x, passes::stretch(rw, columns, {images, w.dim(1), w.dim(0)}),
                 rw.reshape(gate, {images, 1, w.dim(1)})},
                {{"dtype", conv.types[0].dtype}, {"tf32", conv.attrs.flag("tf32")}, {"checked", checked}})
            .result();
    return rw.reshape(rw.transpose(result, {0, 2, 1}), conv.types[0].shape);
  }
  return std::nullopt;
}

}  // namespace kiln::cuda
