#include "backends/cuda/families/programs.h"

#include <algorithm>

namespace kiln::cuda {
namespace {

using Kind = Instruction::Kind;

/// Beyond this, the lanes' values take more registers than wider accesses are worth.
constexpr int kMostLanes = 8;

}  // namespace

int add_instruction(Program& program, Instruction instruction) {
  program.code.push_back(std::move(instruction));
  return static_cast<int>(program.code.size()) - 1;
}

int add_scalar(Program& program, ScalarOp op, DType dtype, std::vector<int> args) {
  return add_instruction(program, {.kind = Kind::Scalar, .dtype = dtype, .op = op, .args = std::move(args)});
}

int add_program(Program& program, const Program& other) {
  const int start = static_cast<int>(program.code.size());
  // Each program numbers its Lookups from 0.
  const auto rename = [&](const Atom& symbol) -> std::optional<Dim> {
    const auto defines = [&](const Instruction& i) {
      return i.kind == Kind::Lookup && i.symbol.as_symbol()->hash == symbol.hash;
    };
    if (std::ranges::none_of(other.code, defines)) return std::nullopt;
    const std::string name = fmt::format("{}_{}", symbol.name, start);
    return symbol.kind == Atom::Kind::Index ? Dim::index(name, symbol.a) : Dim::symbol(name, symbol.bounds);
  };
  for (Instruction instruction : other.code) {
    for (int& arg : instruction.args) arg += start;
    instruction.expression = instruction.expression.substitute(rename);
    instruction.symbol = instruction.symbol.substitute(rename);
    for (Dim& condition : instruction.conditions) condition = condition.substitute(rename);
    program.code.push_back(std::move(instruction));
  }
  return start + other.result;
}

Program with_anchor_replaced(const Program& epilogue,
                             const std::function<int(Program&, const Instruction& anchor)>& replace) {
  Program program = Program::over(epilogue.shape);
  std::vector<int> moved_to;
  for (Instruction instruction : epilogue.code) {
    for (int& arg : instruction.args) arg = moved_to[arg];
    moved_to.push_back(instruction.kind == Kind::Anchor ? replace(program, instruction)
                                                        : add_instruction(program, std::move(instruction)));
  }
  return program;
}

Program padded(Program program, Shape conditions, const Tensor& fill) {
  if (conditions.empty()) return program;
  for (Instruction& i : program.code) {
    if (i.kind == Kind::Load || i.kind == Kind::Lookup)
      i.conditions.insert(i.conditions.end(), conditions.begin(), conditions.end());
  }
  if (program.code[program.result].kind == Kind::Load && fill.to_doubles()[0] == 0) return program;
  const DType dtype = program.code[program.result].dtype;
  const int inside = add_instruction(
      program, {.kind = Kind::Inside, .dtype = DType::Bool, .conditions = std::move(conditions)});
  const int outside = add_instruction(program, {.kind = Kind::Constant, .dtype = dtype, .constant = fill});
  program.result = add_scalar(program, ScalarOp::Select, dtype, {inside, program.result, outside});
  return program;
}

Program storing(Program program, const Region& region, int result) {
  const Strided& array = region.results[result];
  Dim offset = array.offset;
  for (std::size_t axis = 0; axis < program.index.size(); ++axis)
    offset += program.index[axis] * array.strides[axis];
  add_instruction(program, {.kind = Kind::Store,
                            .dtype = region.anchor->types[result].dtype,
                            .args = {program.result},
                            .expression = offset,
                            .buffer = array.buffer,
                            .narrowed = region.anchor->narrowed || program.code[program.result].narrowed});
  program.result = -1;
  return program;
}

Program result_writer(const Region& region, int result) {
  const Type& type = region.anchor->types[result];
  const auto is_narrowed = [](const Program& operand) { return operand.code[operand.result].narrowed; };
  Program program = Program::over(type.shape);
  program.result = add_instruction(program, {.kind = Kind::Anchor,
                                             .dtype = type.dtype,
                                             .narrowed = std::ranges::any_of(region.operands, is_narrowed)});
  return storing(std::move(program), region, result);
}

int full_width(const Program& program, int axis) {
  const Kind kind = program.result < 0 ? Kind::Store : Kind::Load;
  const std::vector<bool> varies = program.varies_along(axis);
  std::size_t bytes = 1;
  for (std::size_t i = 0; i < program.code.size(); ++i) {
    if (program.code[i].kind == kind && varies[i]) bytes = std::max(bytes, bytes_of(program.code[i].dtype));
  }
  return std::min(kMostLanes, static_cast<int>(kBufferAlignment / bytes));
}

}  // namespace kiln::cuda
