// Reductions and scans.
#include <algorithm>

#include "backends/cuda/families/lines.h"
#include "ir/ops.h"

namespace kiln::cuda {
namespace {

std::vector<Proposal> reduce(const Problem& problem) {
  return propose_reduction(problem, problem.region.operands[0], problem.anchor().attrs.integers("axes"),
                           combiner_of(problem.anchor()), problem.region.epilogue, true);
}

std::vector<Proposal> scan(const Problem& problem) {
  Lines lines(problem, problem.region.operands[0], {problem.anchor().attrs.integer("axis")});
  const Program epilogue = problem.region.epilogue.regrouped({lines.across, lines.along});
  // With many lines side by side, a thread to each reads them in step.
  const bool alone = lines.columns && lines.typical_count >= lines.typical_length;
  lines.columns = false;
  const bool split = !alone && (worth_splitting(problem, lines) || !lines.length().is_static());

  return propose_variants(problem, true, [&](CallBuilder& builder) {
    const Teams teams = alone ? Teams{.vectors = 4} : Teams::streaming(builder, problem, lines, split);
    LineCalls calls(builder, problem, lines, Statistic::fold(combiner_of(problem.anchor())), teams, split);
    builder.proposal = {"scan", calls.estimate(split ? 2 : 1)};
    if (split) {
      calls.add_gather_parts();
      Dim& parts = std::get<KernelCall>(builder.proposal.calls.back()).grid[1];
      parts = parts - 1;  // nothing comes after the last
    }
    calls.add("scan.cuh", "scan", {calls.print(lines.operand), calls.print(epilogue)})
        .arguments.push_back(arg::pointer(Address::workspace()));
  });
}

const FamilyRegistration kReductions({.op = &ops::kReduce, .tactics = {reduce}});
const FamilyRegistration kScans({.op = &ops::kScan, .tactics = {scan}});

}  // namespace

std::vector<Proposal> propose_reduction(const Problem& problem, const Program& operand, const Extents& axes,
                                        ScalarOp combiner, const Program& epilogue, bool plain) {
  const Lines lines(problem, operand, axes);
  const Program by_line = epilogue.regrouped({lines.across});
  // Lines far longer than those tuned for are split, for speed and to keep each thread's sum short.
  const i64 longest_whole = std::max<i64>(16 * lines.typical_length, 1 << 16);
  const auto whole = [&](CallBuilder& builder) {
    LineCalls calls(builder, problem, lines, Statistic::fold(combiner),
                    Teams::streaming(builder, problem, lines, false), false);
    builder.proposal = {"reduce", calls.estimate(1)};
    builder.assume(is_less_equal(lines.length(), longest_whole));
    calls.add("lines.cuh", "reduce", {calls.print(lines.operand), calls.print(by_line)});
  };
  const auto in_parts = [&](CallBuilder& builder) {
    LineCalls calls(builder, problem, lines, Statistic::fold(combiner),
                    Teams::streaming(builder, problem, lines, true), true);
    constexpr double kMergeSeconds = 2e-6;
    builder.proposal = {"reduce in parts", calls.estimate(1) + kMergeSeconds};
    calls.add_gather_parts();
    calls.add_on_parts("reduce_parts", {calls.print(by_line)});
  };
  const bool split = worth_splitting(problem, lines) || lines.length().bounds().high > longest_whole;
  std::vector<Proposal> proposals = propose_variants(problem, plain && !split, whole);
  if (split) append(proposals, propose_variants(problem, plain, in_parts));
  return proposals;
}

}  // namespace kiln::cuda
