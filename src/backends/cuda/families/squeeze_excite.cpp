// The gate of a squeeze-and-excite block: three dependent launches as one.
#include <algorithm>
#include <bit>

#include "backends/cuda/families/call_builder.h"
#include "backends/cuda/families/programs.h"
#include "backends/cuda/products/fused_ops.h"
#include "backends/cuda/products/product.h"
#include "base/dispatch.h"
#include "passes/match.h"

namespace kiln::cuda {
namespace {

using Kind = Instruction::Kind;

constexpr int kMostBlocks = 8;
constexpr int kMostThreads = 512;
/// Of one layer's weights, for each thread.
constexpr i64 kMostHeldBytes = 128;
/// A cluster reads a larger image too slowly. Those of unknown size may be as large.
constexpr i64 kMostImageBytes = i64{2} << 20;

i64 vector_width(DType dtype) { return kPieceBytes / static_cast<i64>(bytes_of(dtype)); }

std::vector<Type> infer(const Node& node) {
  return {{node.attrs.dtype("dtype"), {node.inputs[0].dim(0), node.inputs[0].dim(2)}}};
}

std::vector<Value> define(Builder& b, const Node& node) {
  const auto wide = [&](int operand) { return b.cast(node.inputs[operand], DType::F32); };
  const Value mean = b.mul(b.squeeze(b.mean(wide(0), {1}), 1), node.attrs.real("factor"));
  const Value y = b.add(b.matmul(mean, b.transpose(wide(1), {1, 0})), wide(2));
  const std::string& activation = node.attrs.text("activation");
  const Value hidden = activation == "relu"   ? b.max(y, 0)
                       : activation == "silu" ? b.mul(y, b.sigmoid(y))
                                              : b.gelu(y);
  return {b.cast(b.matmul(hidden, b.transpose(wide(3), {1, 0})), node.types[0].dtype)};
}

OperandNeed need(const Node& node, int operand, const Target& /*target*/) {
  const Value value = node.inputs[operand];
  if (operand == 0) return {true, [](const Strided& array) { return array.strides[2] == 1; }};
  OperandNeed weights = OperandNeed::dense(value.shape(), axis_range(0, value.rank()));
  weights.accepts = [is_dense = weights.accepts, width = vector_width(value.dtype())](const Strided& array) {
    return is_dense(array) && proves_multiple(array.offset, width);
  };
  return weights;
}

/// From the first layer's sums to the second's inputs.
Program hidden_program(const Problem& problem) {
  Program program = problem.region.operands[2];
  const auto apply = [&](ScalarOp op, std::vector<int> args) {
    return add_scalar(program, op, DType::F32, std::move(args));
  };
  const int y = apply(
      ScalarOp::Add, {add_instruction(program, {.kind = Kind::Anchor, .dtype = DType::F32}), program.result});
  const std::string& activation = problem.anchor().attrs.text("activation");
  if (activation == "relu") {
    const int zero = add_instruction(
        program, {.kind = Kind::Constant, .dtype = DType::F32, .constant = Tensor::zeros(DType::F32, {})});
    program.result = apply(ScalarOp::Max, {y, zero});
  } else {
    program.result = activation == "silu" ? apply(ScalarOp::Mul, {y, apply(ScalarOp::Sigmoid, {y})})
                                          : apply(ScalarOp::Gelu, {y});
  }
  return program;
}

struct Form {
  int blocks, threads;
};

i64 held_bytes(Value weights, Form form) {
  return weights.size().value() * static_cast<i64>(bytes_of(weights.dtype())) / form.blocks / form.threads;
}

double estimate(const Problem& problem, Form form) {
  const Value x = problem.anchor().inputs[0];
  const i64 blocks = problem.typical_value(x.dim(0)) * form.blocks;
  const i64 bytes =
      problem.typical_value(x.dim(1) * x.dim(2)) * static_cast<i64>(bytes_of(x.dtype())) / form.blocks;
  const double bytes_per_second = 160e6 * std::min(form.threads, 512);
  return problem.estimate(1) +
         static_cast<double>(ceil_div(blocks, i64{problem.target.sm_count}) * (bytes + 40 * form.threads)) /
             bytes_per_second;
}

/// Folding leaves some weights to be made while running: those much larger than what they are made from.
bool has_constant_weights(const Region& region) {
  return std::ranges::all_of(std::span(region.operands).subspan(1), [&](const Program& weights) {
    return region.buffers[weights.as_array().value().buffer].is_constant();
  });
}

void add_call(CallBuilder& builder, const Problem& problem, Form form) {
  const Region& region = problem.region;
  const Node& node = problem.anchor();
  const Value x = node.inputs[0];
  const i64 vectors = x.dim(2).value() / vector_width(x.dtype());
  // A part of the channels is at least a cache line.
  const int channel_parts =
      static_cast<int>(std::bit_floor<u64>(std::clamp<i64>(vectors / 8, 1, form.blocks)));
  builder.proposal = {fmt::format("squeeze-excite {}x{}", form.blocks, form.threads),
                      estimate(problem, form)};
  KernelCall& call = builder.add_call(
      "squeeze_excite.cuh", "squeeze_excite",
      {{"Element", x.dtype()},
       {"kThreads", form.threads},
       {"kBlocksPerSm",
        held_bytes(node.inputs[1], form) <= 32 ? 1024 / form.threads : kMostThreads / form.threads},
       {"kBlocks", form.blocks},
       {"kHasConstantWeights", has_constant_weights(region)},
       {"kChannelParts", channel_parts},
       {"kChannels", x.dim(2).value()},
       {"kHidden", node.inputs[2].dim(0).value()}},
      {builder.print(region.operands[0], -1, static_cast<int>(vector_width(x.dtype()))),
       builder.print(hidden_program(problem), -1, 1), builder.print(region.epilogue, -1, 1)});
  for (const int weights : {1, 3})
    call.arguments.push_back(arg::pointer(Address::of(region, region.operands[weights].as_array().value())));
  call.arguments.insert(call.arguments.end(), {builder.index(x.dim(1)),
                                               arg::float32(static_cast<float>(node.attrs.real("factor")))});
  call.grid[0] = x.dim(0) * form.blocks;
  call.cluster[0] = form.blocks;
  call.threads = form.threads;
}

std::vector<Proposal> squeeze_excite(const Problem& problem) {
  const Value weights = problem.anchor().inputs[1];
  std::vector<Proposal> proposals;
  for (const Form form :
       {Form{kMostBlocks, kMostThreads}, Form{8, 256}, Form{4, 512}, Form{4, 256}, Form{2, 512}}) {
    if (held_bytes(weights, form) > kMostHeldBytes ||
        weights.dim(1).value() > i64{form.blocks} * form.threads || weights.dim(0).value() > form.threads)
      continue;
    append(proposals, propose_variants(problem, proposals.empty(),
                                       [&](CallBuilder& builder) { add_call(builder, problem, form); }));
  }
  return proposals;
}

const FamilyRegistration kFamily({.op = &kSqueezeExcite,
                                  .need = need,
                                  .result_order = matmul_order,
                                  .is_batched = only_first,
                                  .tactics = {squeeze_excite}});

/// The value before any reshapes, and casts between float types.
Value unwrapped(Value value) {
  value = passes::uncast(value);
  return value.made_by(ops::kReshape) ? unwrapped(value.node->inputs[0]) : value;
}

/// The constant weights, as [outputs, inputs], of a layer that takes one vector for each image.
Value weights_of(passes::Rewriter& rw, const Node& layer) {
  const bool is_matmul = layer.is(ops::kMatmul) && layer.result().rank() == 2;
  if (!is_matmul && !(layer.is(ops::kConv) && is_pointwise(layer))) return {};
  const Value x = layer.inputs[0];
  const Value w = layer.inputs[1];
  if (x.size() != x.dim(0) * x.dim(1) || !rw.is_constant(w) || !is_plain_weights(w) || w.size() == 0)
    return {};
  return is_matmul ? rw.transpose(w, {1, 0}) : rw.reshape(w, {w.dim(0), w.dim(1)});
}

struct Activated {
  Value input;
  std::string activation;
};

/// For a single image, the broadcast of a scalar is small enough to have been folded.
bool is_zero(Value value) {
  const Node* constant = passes::viewed(passes::uncast(value)).made_by(ops::kConstant);
  return constant && constant->result().size().value() <= kMostThreads &&
         std::ranges::all_of(constant->attrs.tensor("value").to_doubles(), [](double x) { return x == 0; });
}

Activated as_activated(Value value) {
  const Node& node = *value.node;
  if (node.is(ops::kGelu)) return {node.inputs[0], "gelu"};
  if (node.is(ops::kMax) && is_zero(node.inputs[1])) return {node.inputs[0], "relu"};
  for (int side = 0; side < 2 && node.is(ops::kMul); ++side) {
    if (passes::operand_of(node.inputs[side], ops::kSigmoid) == node.inputs[1 - side])
      return {node.inputs[1 - side], "silu"};
  }
  return {};
}

/// `factor` times the mean of x[image, pixel, channel] over its pixels.
struct PixelMean {
  Value x;
  double factor = 1;
};

PixelMean as_pixel_mean(passes::Rewriter& rw, Value value) {
  auto [sum, factor] = passes::unscaled(value);
  const Node* reduce = unwrapped(sum).made_by(ops::kReduce);
  if (!reduce || combiner_of(*reduce) != ScalarOp::Add || reduce->result().rank() < 3) return {};
  Value x = reduce->inputs[0];
  if (x.made_by(ops::kCast) && x.dtype() == DType::F32) x = x.node->inputs[0];
  const Extents axes = reduce->attrs.integers("axes");
  if (axes == axis_range(2, x.rank())) {
    x = rw.transpose(rw.flatten(x, 2, x.rank()), {0, 2, 1});
  } else if (axes == axis_range(1, x.rank() - 1)) {
    x = rw.flatten(x, 1, x.rank() - 1);
  } else {
    return {};
  }
  if (!x.dim(1).is_static() || x.dim(1) == 0) return {};
  return {x, factor * static_cast<double>(x.dim(1).value())};
}

}  // namespace

const OpDef kSqueezeExcite{"squeeze_excite", OpClass::Named, infer, define};

std::optional<Value> take_in_squeeze(passes::Rewriter& rw, const Node& layer, const Target& target) {
  const DType dtype = layer.inputs[0].dtype();
  if (!target.has_clusters() || (!is_half(dtype) && dtype != DType::F32)) return std::nullopt;

  const Value second = weights_of(rw, layer);
  const Activated hidden = second ? as_activated(unwrapped(layer.inputs[0])) : Activated();
  if (!hidden.input) return std::nullopt;

  Value sums = unwrapped(hidden.input);
  Value bias = rw.full({second.dim(1)}, 0, DType::F32);
  if (sums.made_by(ops::kAdd)) {
    bias = passes::unbroadcast(passes::uncast(sums.node->inputs[1]));
    if (!rw.is_constant(bias) || bias.size() != second.dim(1) || bias.rank() < 2 ||
        bias.dim(1) != bias.size())
      return std::nullopt;
    sums = unwrapped(sums.node->inputs[0]);
  }
  const Value first = weights_of(rw, *sums.node);
  const PixelMean mean = first ? as_pixel_mean(rw, unwrapped(sums.node->inputs[0])) : PixelMean();
  if (!mean.x || mean.x.dtype() != dtype || first.dtype() != dtype ||
      first.shape() != Shape{second.dim(1), second.dim(0)} || mean.x.dim(2) != first.dim(1) ||
      mean.x.dim(0) != layer.inputs[0].dim(0)) {
    return std::nullopt;
  }

  const i64 width = vector_width(dtype);
  const i64 channels = first.dim(1).value();
  const Dim padding = round_up(first.dim(0), width) - first.dim(0);
  const auto padded = [&](Value x, int axis) {
    return rw.pad_axis(x, axis, 0, padding, rw.scalar(0, x.dtype()));
  };
  const std::vector operands{mean.x, padded(first, 0),
                             padded(rw.cast(rw.reshape(bias, {bias.size()}), DType::F32), 0),
                             padded(second, 1)};
  if (channels % width != 0 || channels > i64{kMostBlocks} * kMostThreads ||
      operands[1].dim(0).value() > kMostThreads ||
      held_bytes(operands[1], {kMostBlocks, kMostThreads}) > kMostHeldBytes ||
      mean.x.dim(1).value() * channels / width * kPieceBytes > kMostImageBytes) {
    return std::nullopt;
  }
  const Attrs attrs{
      {"activation", hidden.activation}, {"factor", mean.factor}, {"dtype", layer.types[0].dtype}};
  return rw.reshape(rw.emit(kSqueezeExcite, operands, attrs).result(), layer.types[0].shape);
}

}  // namespace kiln::cuda
