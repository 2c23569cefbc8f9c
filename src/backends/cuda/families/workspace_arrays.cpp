#include "backends/cuda/families/workspace_arrays.h"

#include <algorithm>

#include "backends/cuda/families/map.h"
#include "backends/cuda/families/programs.h"

namespace kiln::cuda {
namespace {

using Kind = Instruction::Kind;

/// The first of the fastest that can run at the typical sizes.
std::optional<Proposal> best_map(const Problem& problem) {
  std::optional<Proposal> best;
  for (const Tactic tactic : family_of(nullptr, problem.target)->tactics) {
    for (Proposal& map : tactic(problem)) {
      const bool better = !best || map.estimated_seconds < best->estimated_seconds;
      if (better && problem.typical_value(map.guard) != 0) best = std::move(map);
    }
  }
  return best;
}

}  // namespace

Strided add_scratch_array(Region& region, const Type& type, const Layout& layout) {
  Strided array = layout.place(type.shape);
  array.buffer = static_cast<int>(region.buffers.size());
  region.buffers.push_back(
      {.dtype = type.dtype, .size = layout.size(type.shape), .read = true, .written = true});
  return array;
}

void move_to_workspace(Proposal& proposal, const Region& region, const Strided& array) {
  constexpr i64 kAlignment = 256;
  const RegionBuffer& buffer = region.buffers[array.buffer];
  const Dim start = round_up(proposal.workspace_bytes, kAlignment);
  proposal.workspace_bytes = start + buffer.size * bytes_of(buffer.dtype);
  for_each_address(proposal, [&](Address& address) {
    if (address.space == Address::Space::Buffer && address.index == array.buffer) {
      address = Address::workspace(start + address.byte_offset);
    }
  });
}

Program loading(const Region& region, const Strided& array, const Shape& shape) {
  Program program = Program::over(shape);
  program.result = add_instruction(program, {.kind = Kind::Load,
                                             .dtype = region.buffers[array.buffer].dtype,
                                             .expression = offset_at(array, program.index),
                                             .buffer = array.buffer});
  return program;
}

Program storing(Program program, const Strided& array) {
  const Instruction value = program.code[program.result];
  add_instruction(program, {.kind = Kind::Store,
                            .dtype = value.dtype,
                            .args = {program.result},
                            .expression = offset_at(array, program.index),
                            .buffer = array.buffer,
                            .narrowed = value.narrowed});
  program.result = -1;
  return program;
}

Proposal in_sequence(Proposal first, Proposal second) {
  for_each_address(second, [&](Address& address) {
    if (address.space == Address::Space::Packed) address.index += static_cast<int>(first.packed.size());
  });
  first.name += ", " + second.name;
  first.estimated_seconds += second.estimated_seconds;
  first.guard *= second.guard;
  first.plain = first.plain && second.plain;
  first.workspace_bytes = max(first.workspace_bytes, second.workspace_bytes);
  first.packed.insert(first.packed.end(), second.packed.begin(), second.packed.end());
  first.calls.insert(first.calls.end(), second.calls.begin(), second.calls.end());
  return first;
}

std::vector<Proposal> with_stored_operand(const Problem& problem, const Layout& layout,
                                          const std::vector<Tactic>& tactics) {
  const Program& operand = problem.region.operands[0];
  Region rest = problem.region;
  const Strided array = add_scratch_array(rest, problem.anchor().inputs[0].type(), layout);
  rest.operands[0] = loading(rest, array, operand.shape);
  const Region first{.buffers = rest.buffers, .epilogue = storing(operand, array)};
  std::optional<Proposal> map = best_map({first, problem.typical, problem.target});
  if (!map) return {};
  map->name = "map";

  std::vector<Proposal> proposals;
  for (const Tactic tactic : tactics) {
    for (Proposal& proposal : tactic({rest, problem.typical, problem.target})) {
      proposals.push_back(in_sequence(*map, std::move(proposal)));
      move_to_workspace(proposals.back(), rest, array);
    }
  }
  return proposals;
}

std::vector<Proposal> with_stored_result(const Problem& problem, const Layout& layout,
                                         const std::vector<Tactic>& tactics) {
  const Node& anchor = problem.anchor();
  const Type& type = anchor.types[0];
  Region first = problem.region;
  const Strided array = add_scratch_array(first, type, layout);
  Program result = Program::over(type.shape);
  result.result =
      add_instruction(result, {.kind = Kind::Anchor, .dtype = type.dtype, .narrowed = anchor.narrowed});
  first.epilogue = storing(result, array);
  first.epilogue.code.back().owns_padding = true;
  const auto load = [&](Program& program, const Instruction& /*anchor*/) {
    return add_program(program, loading(first, array, type.shape));
  };
  const Region rest{.buffers = first.buffers,
                    .epilogue = with_anchor_replaced(problem.region.epilogue, load)};
  std::optional<Proposal> map = best_map({rest, problem.typical, problem.target});
  if (!map) return {};
  map->name = "map";

  std::vector<Proposal> proposals;
  for (const Tactic tactic : tactics) {
    for (Proposal& proposal : tactic({first, problem.typical, problem.target})) {
      proposals.push_back(in_sequence(std::move(proposal), *map));
      move_to_workspace(proposals.back(), first, array);
    }
  }
  return proposals;
}

}  // namespace kiln::cuda
