#include "backends/cuda/families/lines.h"

#include <algorithm>

#include "backends/cuda/families/programs.h"
#include "base/dispatch.h"

namespace kiln::cuda {
namespace {

constexpr int kMostParts = 1024;
constexpr int kMostTeamSize = 256;
/// Blocks to an SM that splitting aims for: as many as are sure to run at once.
constexpr int kBlocksPerSm = 3;

DType value_type(const Lines& lines) { return compute_type(lines.operand.code[lines.operand.result].dtype); }

i64 wanted_threads(const Target& target) { return i64{target.sm_count} * target.threads_per_sm / 2; }

}  // namespace

Statistic Statistic::fold(ScalarOp combiner) {
  constexpr std::array kCombiners{ScalarOp::Add, ScalarOp::Mul, ScalarOp::Min, ScalarOp::Max};
  return {true, static_cast<int>(std::ranges::find(kCombiners, combiner) - kCombiners.begin())};
}

Lines::Lines(const Problem& problem, const Program& program, const Extents& axes) {
  for (const i64 axis : program.memory_order(problem.typical)) {
    const bool is_along = std::ranges::count(axes, axis) > 0;
    (is_along ? along : across).push_back(axis);
    if (program.shape[axis] == 1) continue;
    adjacent_lines = is_along ? 1 : adjacent_lines * problem.typical_value(program.shape[axis]);
    columns = !is_along;
  }
  operand = program.regrouped({across, along});
  typical_count = problem.typical_value(count());
  typical_length = problem.typical_value(length());
}

int line_width(const CallBuilder& builder, const Lines& lines) {
  const int axis = lines.columns ? 0 : 1;
  const int most = bytes_of(value_type(lines)) == 8 ? 2 : full_width(lines.operand, axis);
  return builder.useful_width(lines.operand, axis, most);
}

Teams Teams::streaming(const CallBuilder& builder, const Problem& problem, const Lines& lines, bool split) {
  Teams teams{lines.columns, line_width(builder, lines)};
  const i64 vectors = lines.columns ? lines.typical_length : ceil_div(lines.typical_length, teams.width);
  const i64 count =
      std::max<i64>(lines.columns ? ceil_div(lines.typical_count, teams.width) : lines.typical_count, 1);
  const i64 to_fill_device = ceil_div(wanted_threads(problem.target), count);
  if (lines.columns) {
    // Neighbouring teams read at least a sector together, and a whole cache line if parts bring the
    // parallelism.
    const int neighbours = std::max(split ? 8 : 2, (split ? 32 : 8) / teams.width);
    const int least_teams = power_of_two_for(ceil_div(lines.adjacent_lines, teams.width), 1, neighbours);
    teams.size =
        power_of_two_for(std::min(to_fill_device, ceil_div(vectors, 2)), 1, teams.threads / least_teams);
  } else {
    const i64 to_coalesce = std::min<i64>(ceil_div(vectors, 2), 32);
    teams.size = power_of_two_for(std::max(to_coalesce, std::min(to_fill_device, ceil_div(vectors, 2))), 1,
                                  kMostTeamSize);
  }
  teams.vectors = power_of_two_for(ceil_div(vectors, teams.size), 1, 4);
  return teams;
}

LineCalls::LineCalls(CallBuilder& builder, const Problem& problem, const Lines& lines, Statistic statistic,
                     Teams teams, bool split)
    : builder_(builder),
      problem_(problem),
      lines_(lines),
      statistic_(statistic),
      teams_(teams),
      blocks_(ceil_div(lines.count(), teams.lines_in_block())) {
  if (!split) return;
  const Dim to_fill_device = kBlocksPerSm * problem.target.sm_count / max(blocks_, 1);
  parts_ = max(min(min(ceil_div(lines.length(), teams.batch_length()), to_fill_device), kMostParts), 1);
}

ProgramCode LineCalls::print(const Program& program) const {
  if (program.shape.size() == 1) return builder_.print(program, 0, teams_.columns ? teams_.width : 1);
  return builder_.print(program, teams_.columns ? 0 : 1, teams_.width);
}

KernelCall& LineCalls::add(std::string header, std::string function,
                           const std::vector<ProgramCode>& programs) {
  KernelCall& call = builder_.add_call(std::move(header), std::move(function),
                                       {{"Index", builder_.wide() ? DType::I64 : DType::I32},
                                        {"Value", value_type(lines_)},
                                        {"kFolds", statistic_.folds},
                                        {"kKind", statistic_.kind},
                                        {"kLoose", statistic_.loose},
                                        {"kColumns", teams_.columns},
                                        {"kWidth", teams_.width},
                                        {"kVectors", teams_.vectors},
                                        {"kTeamSize", teams_.size},
                                        {"kThreads", teams_.threads}},
                                       programs);
  const Dim part_length = round_up(ceil_div(lines_.length(), parts_), teams_.batch_length());
  call.arguments.push_back(arg::structure({builder_.index(lines_.count()), builder_.index(lines_.length()),
                                           builder_.index(parts_), builder_.index(part_length)}));
  call.grid = {blocks_, parts_, 1};
  call.threads = teams_.threads;
  return call;
}

void LineCalls::add_gather_parts() {
  constexpr int kMostValuesInStatistic = 3;
  add("lines.cuh", "gather_parts", {print(lines_.operand)})
      .arguments.push_back(arg::pointer(Address::workspace()));
  builder_.proposal.workspace_bytes = round_up(lines_.count(), teams_.width) * parts_ *
                                      (kMostValuesInStatistic * bytes_of(value_type(lines_)));
}

void LineCalls::add_on_parts(std::string function, const std::vector<ProgramCode>& programs) {
  KernelCall& call = add("lines.cuh", std::move(function), programs);
  call.arguments.push_back(arg::pointer(Address::workspace()));
  call.grid[1] = 1;
}

double LineCalls::estimate(int passes) const {
  // The share of the bandwidth follows the bytes in flight.
  constexpr double kBytesInFlightPerSm = 32 << 10;
  const auto threads = static_cast<double>(problem_.typical_value(blocks_ * parts_)) * teams_.threads;
  const double in_flight = std::max(threads, 1.0) * teams_.vectors * teams_.width * 3;
  return passes *
         problem_.estimate(std::min(0.85, in_flight / (kBytesInFlightPerSm * problem_.target.sm_count)));
}

bool worth_splitting(const Problem& problem, const Lines& lines) {
  const i64 lines_in_block = lines.columns ? 16 : 1;
  const i64 least_length = lines.columns ? 512 : 8192;
  return lines.typical_length > least_length &&
         lines.typical_count < 2 * problem.target.sm_count * lines_in_block;
}

}  // namespace kiln::cuda
