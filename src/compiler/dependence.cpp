#include "compiler/dependence.h"

#include <algorithm>

namespace kiln {

using Kind = Instruction::Kind;

std::vector<bool> dependents_of(const Program& program, const InstructionTest& marked) {
  std::vector<bool> result;
  Shape symbols;
  for (const Instruction& instruction : program.code) {
    result.push_back(
        marked(instruction) || std::ranges::any_of(instruction.args, [&](int arg) { return result[arg]; }) ||
        std::ranges::any_of(symbols, [&](const Dim& symbol) { return instruction.mentions(symbol); }));
    if (result.back() && instruction.kind == Kind::Lookup) symbols.push_back(instruction.symbol);
  }
  return result;
}

bool looks_up_by(const Program& program, const InstructionTest& marked) {
  const std::vector<bool> dependent = dependents_of(program, marked);
  for (std::size_t i = 0; i < dependent.size(); ++i) {
    if (dependent[i] && program.code[i].kind == Kind::Lookup) return true;
  }
  return false;
}

}  // namespace kiln
