// Softmax and normalisation.
#include <algorithm>

#include "backends/cuda/families/lines.h"
#include "backends/cuda/families/moments.h"
#include "base/dispatch.h"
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

const FamilyRegistration kSoftmaxes({.op = &ops::kSoftmax, .tactics = {rescale}});
const FamilyRegistration kNorms({.op = &ops::kNormalize, .rules = {norm_by_channels}, .tactics = {rescale}});

}  // namespace
}  // namespace kiln::cuda
