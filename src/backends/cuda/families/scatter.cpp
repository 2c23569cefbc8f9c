#include "backends/cuda/families/lines.h"
#include "backends/cuda/families/map.h"
#include "backends/cuda/families/programs.h"
#include "backends/cuda/families/sort.h"
#include "compiler/index_map.h"
#include "ir/builder.h"

namespace kiln::cuda {
namespace {

using Kind = Instruction::Kind;

constexpr int kThreads = 256;

Program flattened(const Program& program) {
  return program.regrouped({axis_range(0, std::ssize(program.shape))});
}

/// Over [1, update]: the row-major position in the data to which each update goes.
Program targets_of(const Region& region, DType dtype) {
  const Shape& data = region.operands[0].shape;
  Program targets = Program::over(region.operands[1].shape);
  Shape place;
  for (std::size_t axis = 0; axis < data.size(); ++axis) {
    const int index = add_program(targets, region.operands[axis + 2]);
    const std::string name = fmt::format("#to{}", axis);
    place.push_back(data[axis].bounds().high > 1 ? Dim::index(name, data[axis]) : Dim::symbol(name, {0, 1}));
    add_instruction(targets, {.kind = Kind::Lookup,
                              .dtype = DType::I64,
                              .args = {index},
                              .expression = data[axis],
                              .symbol = place.back()});
  }
  const int position = add_instruction(
      targets, {.kind = Kind::Index, .dtype = DType::I64, .expression = linearize(place, data)});
  targets.result = add_instruction(
      targets, {.kind = Kind::Scalar, .dtype = dtype, .op = ScalarOp::Cast, .args = {position}});
  return targets.regrouped({{}, axis_range(0, std::ssize(targets.shape))});
}

void add_updates(CallBuilder& builder, const Problem& problem) {
  const Region& region = problem.region;
  const Program targets = targets_of(region, builder.wide() ? DType::U64 : DType::U32);
  const Dim& count = targets.shape[1];
  const ProgramCode updates = builder.print(flattened(region.operands[1]), 0, 1);
  const ProgramCode write = builder.print(flattened(result_writer(region)), 0, 1);
  std::vector<Setting> members = sort_item_settings(builder, targets, false);
  members.emplace_back("kThreads", kThreads);
  const auto add_call = [&](std::string function, const std::vector<ProgramCode>& programs,
                            const Address& memory) -> KernelCall& {
    KernelCall& call = builder.add_call("scatter.cuh", std::move(function), members, programs);
    call.arguments.insert(call.arguments.end(), {builder.index(count), arg::pointer(memory)});
    call.grid[0] = ceil_div(count, kThreads);
    call.threads = kThreads;
    return call;
  };

  if (const ScalarOp combiner = combiner_of(problem.anchor()); combiner != ScalarOp::None) {
    const Address sorted = add_sort_calls(builder, targets, false, count);
    members.emplace_back("kCombiner", Statistic::fold(combiner).kind);
    add_call("combine_sorted", {builder.print(flattened(region.operands[0]), 0, 1), updates, write}, sorted);
    return;
  }
  const ProgramCode target_code = builder.print(targets, 1, 1);
  builder.proposal.workspace_bytes = product(region.operands[0].shape) * (builder.wide() ? 8 : 4);
  for (const int clear : {1, 0})
    add_call("claim_targets", {target_code}, Address::workspace()).arguments.push_back(arg::int32(clear));
  add_call("replace_claimed", {target_code, updates, write}, Address::workspace());
}

std::vector<Proposal> scatter(const Problem& problem) {
  return propose_variants(problem, true, [&](CallBuilder& builder) {
    builder.proposal = {"scatter", 4 * problem.estimate(0.8)};
    add_map_call(builder, problem, storing(problem.region.operands[0], problem.region));
    add_updates(builder, problem);
  });
}

const FamilyRegistration kScatters({.op = &ops::kScatter, .takes_epilogue = false, .tactics = {scatter}});

}  // namespace
}  // namespace kiln::cuda
