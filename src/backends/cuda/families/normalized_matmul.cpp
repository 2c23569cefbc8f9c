// The product after a norm. The kernel multiplies the rows as they are, measures them meanwhile, and scales
// its sums. The mean needs no subtracting, since each column of the weights is made to add up to zero.
#include <algorithm>

#include "backends/cuda/families/call_builder.h"
#include "backends/cuda/families/moments.h"
#include "backends/cuda/families/programs.h"
#include "backends/cuda/families/workspace_arrays.h"
#include "backends/cuda/products/fused_ops.h"
#include "backends/cuda/products/product.h"
#include "backends/cuda/products/tactics.h"
#include "passes/match.h"

namespace kiln::cuda {
namespace {

std::vector<Type> infer(const Node& node) {
  return {{node.attrs.dtype("dtype"), {node.inputs[0].dim(0), node.inputs[1].dim(1)}}};
}

std::vector<Value> define(Builder& b, const Node& node) {
  Value x = b.cast(node.inputs[0], DType::F32);
  if (node.attrs.flag("center")) x = b.sub(x, b.mean(x, {1}));
  const Value factor = b.rsqrt(b.add(b.mean(b.mul(x, x), {1}), node.attrs.real("epsilon")));
  return {b.cast(b.mul(b.matmul(node.inputs[0], node.inputs[1], DType::F32), factor), node.types[0].dtype)};
}

std::vector<Proposal> plain_normalized_matmul(const Problem& problem) {
  constexpr int kThreads = 256;
  const Region& region = problem.region;
  const Node& node = problem.anchor();
  const Shape& shape = node.types[0].shape;
  CallBuilder builder(problem, CallBuilder::Variant::Wide);
  builder.proposal = {.name = "plain normalized",
                      .estimated_seconds = 20e-6 + problem.estimate(0.1, problem.target.f32_flops / 20),
                      .plain = true};
  KernelCall& call =
      builder.add_call("normalized_product_plain.cuh", "normalized_product_plain",
                       {{"kThreads", kThreads}, {"kCentered", node.attrs.flag("center")}},
                       {builder.print(region.operands[0], -1, 1), builder.print(region.operands[1], -1, 1),
                        builder.print(region.epilogue, -1, 1)});
  call.arguments.push_back(
      arg::structure({arg::int64(shape[0]), arg::int64(shape[1]), arg::int64(node.inputs[0].dim(1)),
                      arg::float32(static_cast<float>(node.attrs.real("epsilon")))}));
  call.grid[0] = ceil_div(shape[0] * ceil_div(shape[1], 32), kThreads / 32);
  call.threads = kThreads;
  return {std::move(builder.proposal)};
}

/// The epilogue for sums that have yet to be multiplied by the factor of their row.
Program with_row_factors(const Program& epilogue, const Strided& factors) {
  using Kind = Instruction::Kind;
  return with_anchor_replaced(epilogue, [&](Program& program, const Instruction& anchor) {
    const int sum = add_instruction(program, {.kind = Kind::Anchor, .dtype = DType::F32});
    const int factor = add_instruction(
        program,
        {.kind = Kind::Load, .dtype = DType::F32, .expression = program.index[0], .buffer = factors.buffer});
    const int scaled = add_scalar(program, ScalarOp::Mul, DType::F32, {sum, factor});
    const int result = add_scalar(program, ScalarOp::Cast, anchor.dtype, {scaled});
    program.code[result].narrowed = anchor.narrowed;
    return result;
  });
}

/// Each column of tiles would measure the rows again. On a full device it is cheaper to do that once, first.
std::vector<Proposal> measured_product(const Problem& problem) {
  Node matmul = problem.anchor();
  matmul.op = &ops::kMatmul;
  matmul.types[0].dtype = DType::F32;
  Region rest = problem.region;
  rest.anchor = &matmul;
  const Strided factors = add_scratch_array(rest, {DType::F32, {1, matmul.result().dim(0)}}, {{0, 1}});
  rest.epilogue = with_row_factors(rest.epilogue, factors);
  const Proposal measuring = measure_rows({rest, problem.typical, problem.target}, factors);

  Target target = problem.target;
  target.half_sums = false;  // as in mma_product
  std::vector<Proposal> proposals;
  for (const Tactic tactic : {wgmma_product, mma_product}) {
    for (Proposal& product : tactic({rest, problem.typical, target})) {
      proposals.push_back(in_sequence(measuring, std::move(product)));
      move_to_workspace(proposals.back(), rest, factors);
    }
  }
  return proposals;
}

const FamilyRegistration kFamily({.op = &kNormalizedMatmul,
                                  .need = matmul_need,
                                  .result_order = matmul_order,
                                  .is_batched = only_first,
                                  .tactics = {plain_normalized_matmul, wgmma_product, mma_product,
                                              few_rows_product, measured_product}});

/// normalize(x) * scale + shift along the last axis. The scale and the shift are f32 constants of shape [k,
/// 1], or null.
struct AffineNorm {
  const Node* norm = nullptr;
  Value scale, shift;
  /// Whether anything but the product reads a part of it.
  bool is_shared = false;
};

AffineNorm as_affine_norm(passes::Rewriter& rw, Value value) {
  AffineNorm found;
  const Dim length = value.dim(-1);
  const auto step_back = [&] {
    found.is_shared |= rw.uses(value) > 1;
    value = value.node->inputs[0];
  };
  const auto take_vector = [&](const OpDef& op) -> Value {
    if (!value.made_by(op)) return {};
    const Value vector = passes::unbroadcast(passes::uncast(value.node->inputs[1]));
    if (!rw.is_constant(vector) || vector.size() != length || vector.dim(-1) != length) return {};
    step_back();
    return rw.reshape(rw.cast(vector, DType::F32), {length, 1});
  };
  while (value.made_by(ops::kReshape) && value.node->inputs[0].rank() > 0 &&
         value.node->inputs[0].dim(-1) == length)
    step_back();
  found.shift = take_vector(ops::kAdd);
  found.scale = take_vector(ops::kMul);
  found.is_shared |= rw.uses(value) > 1;
  if (value.made_by(ops::kNormalize) && value.node->attrs.integers("axes") == Extents{value.rank() - 1})
    found.norm = value.node;
  return found;
}

/// Whether the epilogue of an earlier product is likely to store the value, so that it takes no kernel to.
bool follows_product(Value value, int budget = 8) {
  const Node& node = *value.node;
  if (node.is(ops::kMatmul) || node.is(ops::kConv)) return true;
  const bool passes_on =
      node.op->op_class == OpClass::Elementwise || node.is(ops::kReshape) || node.is(ops::kTranspose);
  // In a sum of several, the epilogue is that of the last.
  const auto latest = std::ranges::max_element(node.inputs, {}, [](Value input) {
    return passes::viewed(passes::uncast(input)).made_by(ops::kConstant) ? -1 : input.node->id;
  });
  return budget > 0 && passes_on && follows_product(*latest, budget - 1);
}

}  // namespace

const OpDef kNormalizedMatmul{"normalized_matmul", OpClass::Named, infer, define};

std::optional<Value> take_in_norm(passes::Rewriter& rw, const Node& matmul, const Target& target) {
  // With more rows, a kernel of its own measures them, which is no gain if another has to store them first.
  constexpr i64 kMostRows = 1024;
  const Value a = matmul.inputs[0];
  const Value w = matmul.inputs[1];
  if (a.rank() != 2 || !runs_on_tensor_cores(matmul, target) || !rw.is_constant(w) || w.size() == 0 ||
      !is_plain_weights(w))
    return std::nullopt;
  const AffineNorm affine = as_affine_norm(rw, a);
  if (!affine.norm || affine.is_shared) return std::nullopt;
  if (a.dim(0).bounds().high > kMostRows && !follows_product(affine.norm->inputs[0])) return std::nullopt;

  // Rounded to TF32 before it is centred, a row far from zero would lose digits that it still has.
  if (a.dtype() == DType::F32 && affine.norm->attrs.flag("center")) return std::nullopt;

  const Value wide = rw.cast(w, DType::F32);
  Value folded = affine.scale ? rw.mul(wide, affine.scale) : wide;
  if (affine.norm->attrs.flag("center")) folded = rw.sub(folded, rw.mean(folded, {0}));
  Attrs attrs = matmul.attrs;
  for (const Attrs::Entry& entry : affine.norm->attrs.entries()) {
    if (entry.name != "axes") attrs.set(entry);
  }
  const Value rows = rw.reshape(affine.norm->inputs[0], a.shape());
  const Value result = rw.emit(kNormalizedMatmul, {rows, rw.cast(folded, w.dtype())}, attrs).result();
  return affine.shift ? add_bias(rw, result, rw.sum(rw.mul(wide, affine.shift), {0})) : result;
}

std::optional<Value> merge_shifts(passes::Rewriter& rw, const Node& node) {
  const Node* first = node.is(ops::kAdd) ? node.inputs[0].made_by(ops::kAdd) : nullptr;
  if (!first || !first->inputs[0].made_by(kNormalizedMatmul) || rw.uses(first->result()) != 1)
    return std::nullopt;
  const Value shift = passes::unbroadcast(passes::uncast(first->inputs[1]));
  const Value bias = passes::unbroadcast(passes::uncast(node.inputs[1]));
  if (!rw.is_constant(shift) || !rw.is_constant(bias) || shift.shape() != bias.shape()) return std::nullopt;
  return add_bias(rw, first->inputs[0], rw.add(rw.cast(shift, DType::F32), rw.cast(bias, DType::F32)));
}

}  // namespace kiln::cuda
