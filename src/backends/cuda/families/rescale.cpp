// Softmax and normalisation.
#include <algorithm>

#include "backends/cuda/codegen/scalar_code.h"
#include "backends/cuda/families/lines.h"
#include "base/dispatch.h"
#include "ir/builder.h"
#include "ir/ops.h"

namespace kiln::cuda {
namespace {

constexpr int kMostValuesInThread = 64;
constexpr int kMostVectors = 8;

Statistic statistic_of(const Node& node) {
  using enum Statistic::Rescaling;
  if (node.is(ops::kSoftmax)) return Statistic::rescaling(Softmax, is_half(node.types[0].dtype));
  return Statistic::rescaling(node.attrs.flag("center") ? CenterAndNormalize : Normalize, false);
}

Argument epsilon_of(const Node& node) {
  const double epsilon = node.is(ops::kSoftmax) ? 0 : node.attrs.real("epsilon");
  return node.types[0].dtype == DType::F64 ? arg::float64(epsilon)
                                           : arg::float32(static_cast<float>(epsilon));
}

/// The longest line that a kernel should hold in registers: any that can occur, unless that is far from
/// typical.
i64 wanted_capacity(const Lines& lines) {
  const i64 generous = std::max<i64>(4 * lines.typical_length, 512);
  return lines.length().bounds().high <= generous ? lines.length().bounds().high
                                                  : std::max(generous / 4, lines.typical_length);
}

/// Teams whose batch is at least `capacity` long, with about that many vectors to a thread.
std::optional<Teams> resident_teams(const Lines& lines, int width, i64 capacity, int wanted_vectors) {
  Teams teams{lines.columns, width};
  const i64 vectors = std::max<i64>(lines.columns ? capacity : ceil_div(capacity, width), 1);
  const int least_teams =
      lines.columns ? power_of_two_for(ceil_div(lines.adjacent_lines, width), 1, std::max(2, 8 / width)) : 1;
  teams.size =
      power_of_two_for(ceil_div(vectors, wanted_vectors * (width <= 2 ? 2 : 1)), 1, 512 / least_teams);
  teams.threads = std::max(teams.size * least_teams, 128);
  if (ceil_div(vectors, teams.size) > std::min(kMostVectors, kMostValuesInThread / width))
    return std::nullopt;
  teams.vectors = static_cast<int>(ceil_div(vectors, teams.size));
  return teams;
}

std::vector<Proposal> rescale(const Problem& problem) {
  const Node& node = problem.anchor();
  const Lines lines(
      problem, problem.region.operands[0],
      node.is(ops::kSoftmax) ? Extents{node.attrs.integer("axis")} : node.attrs.integers("axes"));
  const Program epilogue = problem.region.epilogue.regrouped({lines.across, lines.along});
  std::vector<Proposal> proposals;
  const auto has_plain = [&] { return std::ranges::any_of(proposals, &Proposal::plain); };

  // Few lines want a thread for each vector; many want fewer shuffles and barriers.
  const bool few = lines.typical_count * lines.typical_length < i64{problem.target.sm_count} * 8192;
  const i64 capacity = wanted_capacity(lines);
  for (const int vectors : {few ? 1 : 4, 2}) {
    const bool holds_any = capacity == lines.length().bounds().high;
    append(proposals, propose_variants(problem, holds_any && !has_plain(), [&](CallBuilder& builder) {
             const std::optional<Teams> teams =
                 resident_teams(lines, line_width(builder, lines), capacity, vectors);
             if (!teams) return builder.assume(0);
             LineCalls calls(builder, problem, lines, statistic_of(node), *teams, false);
             builder.proposal = {fmt::format("rescale {}x{}", teams->size, teams->vectors),
                                 calls.estimate(1)};
             builder.assume(is_less_equal(lines.length(), teams->batch_length()));
             calls.add("lines.cuh", "rescale", {calls.print(lines.operand), calls.print(epilogue)})
                 .arguments.push_back(epsilon_of(node));
           }));
  }
  if (has_plain() && !worth_splitting(problem, lines)) return proposals;

  append(proposals, propose_variants(problem, !has_plain(), [&](CallBuilder& builder) {
           LineCalls calls(builder, problem, lines, statistic_of(node),
                           Teams::streaming(builder, problem, lines, true), true);
           builder.proposal = {"rescale in parts", calls.estimate(2)};
           calls.add_gather_parts();
           const bool joined = calls.has_many_parts();
           if (joined) calls.add_on_parts("join_parts", {});
           KernelCall& call =
               calls.add("lines.cuh", "rescale_parts", {calls.print(lines.operand), calls.print(epilogue)});
           call.arguments.insert(call.arguments.end(), {arg::pointer(Address::workspace()),
                                                        arg::int32(joined ? 1 : 0), epsilon_of(node)});
         }));
  return proposals;
}

/// A group norm is spelled as a norm of a picture reshaped to [image, group, rest]. Among convolutions the
/// picture has channels last, so a group lies scattered over it. Sums for each channel read it in order
/// instead.
std::optional<Value> group_norm_by_channels(Builder& b, const Node& norm, const Target& /*target*/) {
  const Node* grouping = norm.inputs[0].made_by(ops::kReshape);
  if (!grouping || grouping->inputs[0].rank() < 4 || norm.result().rank() != 3 ||
      norm.attrs.integers("axes") != Extents{2}) {
    return std::nullopt;
  }
  const Value picture = grouping->inputs[0];
  const Shape& grouped = norm.types[0].shape;
  if (picture.dim(0) != grouped[0] || !is_static({picture.dim(1), grouped[1]}) || grouped[1].value() < 2 ||
      !proves_multiple(picture.dim(1), grouped[1])) {
    return std::nullopt;
  }

  const Shape by_group{grouped[0], grouped[1], picture.dim(1) / grouped[1]};
  const auto group_mean = [&](Value x) {
    return b.div(b.sum(b.reshape(b.sum(x, axis_range(2, x.rank())), by_group), {2}), grouped[2]);
  };
  Shape by_channel{picture.dim(0), picture.dim(1)};
  by_channel.resize(picture.rank(), 1);
  const auto for_each_channel = [&](Value statistic) {
    return b.reshape(b.broadcast_to(statistic, by_group), by_channel);
  };
  Value x = b.cast(picture, compute_type(picture.dtype()));
  if (norm.attrs.flag("center")) x = b.sub(x, for_each_channel(group_mean(x)));
  const Value scale = for_each_channel(b.rsqrt(b.add(group_mean(b.mul(x, x)), norm.attrs.real("epsilon"))));
  return b.reshape(b.cast(b.mul(x, scale), picture.dtype()), grouped);
}

const FamilyRegistration kSoftmaxes({.op = &ops::kSoftmax, .tactics = {rescale}});
const FamilyRegistration kNorms({.op = &ops::kNormalize,
                                 .rules = {group_norm_by_channels},
                                 .tactics = {rescale}});

}  // namespace
}  // namespace kiln::cuda
