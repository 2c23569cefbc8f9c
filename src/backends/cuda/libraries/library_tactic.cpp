#include "backends/cuda/libraries/library_tactic.h"

#include <algorithm>

#include "backends/cuda/families/map.h"
#include "backends/cuda/families/programs.h"
#include "backends/cuda/families/workspace_arrays.h"
#include "base/dispatch.h"

namespace kiln::cuda {
namespace {

using Kind = Instruction::Kind;

/// The epilogue, with the anchor's result loaded from `array`.
Program reading_result(const Program& epilogue, const Strided& array) {
  return with_anchor_replaced(epilogue, [&](Program& program, Instruction anchor) {
    anchor.kind = Kind::Load;
    anchor.buffer = array.buffer;
    anchor.expression = offset_at(array, program.index);
    int value = add_instruction(program, anchor);
    if (!anchor.narrowed) return value;
    // The library reports no overflow. As a huge finite value, its infinity trips the check of the store.
    constexpr double kHuge = 3.4e38;
    for (const auto& [op, limit] : {std::pair{ScalarOp::Min, kHuge}, std::pair{ScalarOp::Max, -kHuge}}) {
      const int bound = add_instruction(
          program,
          {.kind = Kind::Constant, .dtype = DType::F32, .constant = Tensor::of(DType::F32, {}, {limit})});
      value = add_scalar(program, op, anchor.dtype, {value, bound});
      program.code[value].narrowed = true;
    }
    return value;
  });
}

Dim has_typical_sizes(const Problem& problem) {
  Dim guard = 1;
  Shape symbols;
  const auto fix = [&](const Dim& dim) {
    for (const Dim& symbol : dim.symbols()) {
      if (std::ranges::find(symbols, symbol) != symbols.end()) continue;
      symbols.push_back(symbol);
      guard *= is_equal(symbol, problem.typical_value(symbol));
    }
  };
  for_each_dim(problem.anchor(), fix);
  for (const Program& operand : problem.region.operands) {
    std::ranges::for_each(operand.shape, fix);
    std::ranges::for_each(operand.as_array().value().strides, fix);
  }
  return guard;
}

}  // namespace

bool is_worth_a_library(const Problem& problem) {
  constexpr double kLeastFlops = 2e8;
  const DType dtype = problem.anchor().types[0].dtype;
  return is_half(dtype) && problem.anchor().inputs[0].dtype() == dtype &&
         problem.region.flops(problem.typical) >= kLeastFlops &&
         std::ranges::all_of(problem.region.operands,
                             [](const Program& operand) { return operand.as_array().has_value(); });
}

Extents typical_extents(const Problem& problem, const Shape& dims) { return evaluate(dims, problem.typical); }

std::vector<Proposal> propose_library_call(const Problem& problem, std::string name, LibraryCall call,
                                           const Extents& order) {
  constexpr double kShareOfPeak = 0.6;
  constexpr double kLibraryOverhead = 4e-6;
  const Value result = problem.anchor().result();
  const Dim result_bytes = result.size() * bytes_of(result.dtype());
  Region extended = problem.region;
  const Strided array = add_scratch_array(extended, result.type(), {order});
  call.addresses.insert(call.addresses.end(), {Address::workspace(), Address::of(extended, array)});

  const Problem map_problem{extended, problem.typical, problem.target};
  CallBuilder builder(map_problem, CallBuilder::Variant::Aligned);
  add_map_call(builder, map_problem, reading_result(extended.epilogue, array));

  Proposal proposal = std::move(builder.proposal);
  proposal.calls.insert(proposal.calls.begin(), std::move(call));
  proposal.name = std::move(name);
  proposal.guard *= has_typical_sizes(problem);
  proposal.workspace_bytes = kLibraryScratchBytes;
  move_to_workspace(proposal, extended, array);
  proposal.estimated_seconds =
      problem.estimate(0.8, kShareOfPeak * problem.target.narrow_flops) + kLibraryOverhead +
      2 * static_cast<double>(problem.typical_value(result_bytes)) / problem.target.bytes_per_second;
  return {std::move(proposal)};
}

}  // namespace kiln::cuda
