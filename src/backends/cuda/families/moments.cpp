#include "backends/cuda/families/moments.h"

#include "backends/cuda/families/lines.h"
#include "backends/cuda/families/programs.h"
#include "backends/cuda/families/workspace_arrays.h"
#include "base/dispatch.h"

namespace kiln::cuda {
namespace {

constexpr i64 kLargestGroup = 1 << 16;
/// The channels of a smaller picture stay in registers, so one kernel reads them only once.
constexpr i64 kMostHeldPixels = 1024;

std::vector<Type> infer(const Node& node) {
  return {{DType::F32, {node.attrs.flag("with_mean") ? 2 : 1, node.inputs[0].dim(0)}}};
}

std::vector<Value> define(Builder& b, const Node& node) {
  const Value x = b.cast(node.inputs[0], DType::F32);
  const i64 group = node.attrs.integer("group");
  const Value grouped = b.reshape(x, {x.dim(0) / group, group, x.dim(1)});
  const Value mean = b.mul(b.mean(grouped, {1, 2}), node.attrs.flag("center") ? 1 : 0);
  const Value centred = b.sub(grouped, mean);
  const Value factor = b.rsqrt(b.add(b.mean(b.mul(centred, centred), {1, 2}), node.attrs.real("epsilon")));
  const auto by_line = [&](Value statistic) {
    return b.reshape(b.broadcast_to(statistic, {grouped.dim(0), group, 1}), {1, x.dim(0)});
  };
  return {node.attrs.flag("with_mean") ? b.concat({by_line(factor), by_line(mean)}, 0) : by_line(factor)};
}

/// (x[lines, length]) {group, center, epsilon, with_mean}: for each line, the factor of a norm over its
/// `group` of neighbouring lines; and as a second row, if asked for, their mean.
const OpDef kMoments{"moments", OpClass::Named, infer, define};

Attrs attrs_of(const Node& norm, i64 group, bool with_mean) {
  return {{"group", group},
          {"center", norm.attrs.flag("center")},
          {"epsilon", norm.attrs.real("epsilon")},
          {"with_mean", with_mean}};
}

std::vector<Proposal> measure(const Problem& problem) {
  using enum Statistic::Rescaling;
  const Node& node = problem.anchor();
  const Lines lines(problem, problem.region.operands[0], {1});
  const i64 group = node.attrs.integer("group");
  const Statistic statistic =
      Statistic::rescaling(node.attrs.flag("center") ? CenterAndNormalize : Normalize, false);
  const bool split = group > 1 || lines.columns || worth_splitting(problem, lines);

  return propose_variants(problem, true, [&](CallBuilder& builder) {
    LineCalls calls(builder, problem, lines, statistic, Teams::streaming(builder, problem, lines, split),
                    split);
    builder.proposal = {split ? "moments of groups" : "moments", calls.estimate(1)};
    const ProgramCode epilogue = builder.print(problem.region.epilogue, -1, 1);
    if (split) calls.add_gather_parts();
    KernelCall& call = split ? calls.add("moments.cuh", "moments_of_groups", {epilogue})
                             : calls.add("moments.cuh", "moments", {calls.print(lines.operand), epilogue});
    if (split) {
      call.grid = {lines.count() / group, 1, 1};
      call.arguments.insert(call.arguments.end(), {arg::pointer(Address::workspace()), arg::int32(group)});
    }
    call.arguments.insert(call.arguments.end(), {arg::float32(static_cast<float>(node.attrs.real("epsilon"))),
                                                 arg::int32(node.attrs.flag("with_mean") ? 1 : 0)});
  });
}

/// A norm over all pixels of each `group` of neighbouring channels.
struct PictureNorm {
  Value picture;
  i64 group = 1;
};

PictureNorm as_picture_norm(const Node& norm) {
  const Value x = norm.inputs[0];
  if (x.rank() < 3 || norm.attrs.integers("axes") != axis_range(2, x.rank())) return {};
  if (x.rank() > 3)
    return product(std::span(x.shape()).subspan(2)).bounds().high > kMostHeldPixels ? PictureNorm{x}
                                                                                    : PictureNorm();
  const Value picture = x.made_by(ops::kReshape) ? x.node->inputs[0] : x;
  if (picture.rank() < 4 || picture.dim(0) != x.dim(0) || !is_static({picture.dim(1), x.dim(1)}) ||
      x.dim(1).value() < 2 || !proves_multiple(picture.dim(1), x.dim(1))) {
    return {};
  }
  const i64 group = picture.dim(1).value() / x.dim(1).value();
  return group >= 1 && group <= kLargestGroup ? PictureNorm{picture, group} : PictureNorm();
}

const FamilyRegistration kFamily({.op = &kMoments,
                                  .result_order = [](const Node&) { return Extents{0, 1}; },
                                  .tactics = {measure}});

}  // namespace

Proposal measure_rows(const Problem& problem, const Strided& factors) {
  const Program& rows = problem.region.operands[0];
  Node node{
      .op = &kMoments, .inputs = {problem.anchor().inputs[0]}, .attrs = attrs_of(problem.anchor(), 1, false)};
  node.types = infer(node);
  Program factor = Program::over(node.types[0].shape);
  factor.result = add_instruction(factor, {.kind = Instruction::Kind::Anchor, .dtype = DType::F32});
  const Region region{.anchor = &node,
                      .buffers = problem.region.buffers,
                      .operands = {rows},
                      .epilogue = storing(factor, factors)};
  Proposal proposal = measure({region, problem.typical, problem.target}).front();
  proposal.plain = false;
  return proposal;
}

std::optional<Value> norm_by_channels(Builder& b, const Node& norm, const Target& /*target*/) {
  const auto [picture, group] = as_picture_norm(norm);
  if (!picture || compute_type(picture.dtype()) != DType::F32) return std::nullopt;
  Shape by_channel{picture.dim(0), picture.dim(1)};
  const Dim lines = product(by_channel);
  by_channel.resize(picture.rank(), 1);
  const bool center = norm.attrs.flag("center");
  const Value channels = b.reshape(picture, {lines, product(std::span(picture.shape()).subspan(2))});
  const Value moments = b.emit(kMoments, {channels}, attrs_of(norm, group, center)).result();
  const auto row = [&](int which) { return b.reshape(b.slice_axis(moments, 0, which, 1), by_channel); };
  const Value x = b.cast(picture, DType::F32);
  return b.reshape(b.cast(b.mul(center ? b.sub(x, row(1)) : x, row(0)), picture.dtype()),
                   norm.types[0].shape);
}

}  // namespace kiln::cuda
