#include "compiler/program.h"

#include <algorithm>
#include <numeric>

#include "compiler/dependence.h"
#include "compiler/index_map.h"
#include "compiler/size_rules.h"
#include "ir/op.h"

namespace kiln {
namespace {

using compiler::uses_any;
using Kind = Instruction::Kind;

Shape lookup_symbols(const Program& program) {
  Shape symbols;
  for (const Instruction& instruction : program.code) {
    if (instruction.kind == Kind::Lookup) symbols.push_back(instruction.symbol);
  }
  return symbols;
}

std::string format_instruction(const Instruction& i) {
  switch (i.kind) {
    case Kind::Constant:
      return is_float(i.dtype) ? fmt::to_string(i.constant.to_doubles()[0])
                               : fmt::to_string(i.constant.to_integers()[0]);
    case Kind::Index: return format_as(i.expression);
    case Kind::Inside: return "inside";
    case Kind::Anchor: return "anchor";
    case Kind::Load: return fmt::format("load b{}[{}]", i.buffer, i.expression);
    case Kind::Scalar: return fmt::format("{}(%{})", op_of(i.op).name, fmt::join(i.args, ", %"));
    case Kind::Lookup: return fmt::format("lookup {} = %{} below {}", i.symbol, i.args[0], i.expression);
    case Kind::Store: return fmt::format("store b{}[{}] = %{}", i.buffer, i.expression, i.args[0]);
  }
  return {};
}

}  // namespace

bool Instruction::mentions(const Dim& other) const {
  return expression.uses(other) ||
         std::ranges::any_of(conditions, [&](const Dim& condition) { return condition.uses(other); });
}

Program Program::over(Shape shape) {
  Program program{std::move(shape)};
  // No symbol of a graph has a '#' in its name.
  for (const Dim& extent : program.shape)
    program.index.push_back(Dim::index(fmt::format("#{}", program.index.size()), extent));
  return program;
}

Program Program::reindexed(Shape new_shape, const std::function<Shape(const Shape&)>& old_index) const {
  Program program = over(std::move(new_shape));
  program.code = code;
  program.result = result;
  const Shape values = old_index(program.index);
  const auto replacement = [&](const Atom& symbol) -> std::optional<Dim> {
    for (std::size_t axis = 0; axis < index.size(); ++axis) {
      if (!index[axis].is_static() && index[axis].as_symbol()->hash == symbol.hash) return values[axis];
    }
    return std::nullopt;
  };
  for (Instruction& instruction : program.code) {
    instruction.expression = instruction.expression.substitute(replacement);
    if (instruction.buffer >= 0) instruction.expression = expand_remainders(instruction.expression);
    for (Dim& condition : instruction.conditions) condition = condition.substitute(replacement);
    std::erase_if(instruction.conditions,
                  [](const Dim& condition) { return proves_less_equal(0, condition); });
  }
  return program;
}

Program Program::regrouped(const std::vector<Extents>& groups) const {
  std::vector<Shape> group_shapes;
  Shape merged;
  for (const Extents& group : groups) {
    Shape& extents = group_shapes.emplace_back();
    for (const i64 axis : group) extents.push_back(shape[axis]);
    merged.push_back(product(extents));
  }
  return reindexed(merged, [&](const Shape& new_index) {
    Shape old(shape.size());
    for (std::size_t g = 0; g < groups.size(); ++g) {
      const Shape digits = delinearize(new_index[g], group_shapes[g]);
      for (std::size_t i = 0; i < digits.size(); ++i) old[groups[g][i]] = digits[i];
    }
    return old;
  });
}

Program Program::pruned() const {
  std::vector<bool> live(code.size());
  if (result >= 0) live[result] = true;
  for (std::size_t i = code.size(); i-- > 0;) {
    if (code[i].kind == Kind::Store) live[i] = true;
    for (std::size_t user = i + 1; code[i].kind == Kind::Lookup && !live[i] && user < code.size(); ++user) {
      live[i] = live[user] && code[user].mentions(code[i].symbol);
    }
    if (!live[i]) continue;
    for (const int arg : code[i].args) live[arg] = true;
  }
  Program program{shape, index};
  std::vector<int> moved_to(code.size());
  for (std::size_t i = 0; i < code.size(); ++i) {
    if (!live[i]) continue;
    moved_to[i] = static_cast<int>(program.code.size());
    for (int& arg : program.code.emplace_back(code[i]).args) arg = moved_to[arg];
  }
  if (result >= 0) program.result = moved_to[result];
  return program;
}

std::optional<Strided> Program::strided(const Instruction& access) const {
  if (!access.conditions.empty()) return std::nullopt;
  if (uses_any(access.expression, lookup_symbols(*this))) return std::nullopt;

  Strided array{access.buffer, access.expression.constant(), Shape(shape.size())};
  for (const Term& term : access.expression.terms()) {
    Dim* destination = &array.offset;
    Dim factor = term.coefficient;
    for (const auto& atom : term.factors) {
      const Dim value = Dim::of(atom);
      const auto axis = std::ranges::find(index, value);
      if (axis != index.end() && destination == &array.offset) {
        destination = &array.strides[axis - index.begin()];
      } else if (uses_any(value, index)) {
        return std::nullopt;
      } else {
        factor *= value;
      }
    }
    *destination += factor;
  }
  return array;
}

std::optional<Strided> Program::as_array() const {
  return code.size() == 1 && result == 0 && code[0].kind == Kind::Load ? strided(code[0]) : std::nullopt;
}

Extents Program::memory_order(const Bindings& typical) const {
  const Extents extents = evaluate(shape, typical);
  Bindings origin = typical;
  for (const Shape& symbols : {index, lookup_symbols(*this)}) {
    for (const Dim& symbol : symbols) {
      if (!symbol.is_static()) origin.set(symbol, 0);
    }
  }
  // An access need not be affine, so each axis is judged by its first step.
  Extents best_steps(shape.size());
  double best_reach = -1;
  for (const Instruction& access : code) {
    if (access.kind != Kind::Load && access.kind != Kind::Store) continue;
    Extents steps(shape.size());
    double reach = 1;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (!access.expression.uses(index[axis])) continue;
      Bindings next = origin;
      next.set(index[axis], 1);
      steps[axis] = std::abs(access.expression.evaluate(next) - access.expression.evaluate(origin));
      reach *= static_cast<double>(extents[axis]);
    }
    if (reach > best_reach || access.kind == Kind::Store)
      std::tie(best_steps, best_reach) = std::tie(steps, reach);
    if (access.kind == Kind::Store) break;
  }
  Extents order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](i64 axis) {
    return std::tuple(index[axis].is_static(), best_steps[axis] == 0, best_steps[axis]);
  });
  return order;
}

std::vector<bool> Program::depends_on_anchor() const {
  return dependents_of(*this,
                       [](const Instruction& instruction) { return instruction.kind == Kind::Anchor; });
}

std::vector<bool> Program::varies_along(int axis) const {
  return dependents_of(*this,
                       [&](const Instruction& instruction) { return instruction.mentions(index[axis]); });
}

std::string format_as(const Program& program) {
  std::string text = fmt::format("over {}\n", program.shape);
  for (std::size_t i = 0; i < program.code.size(); ++i) {
    const Instruction& instruction = program.code[i];
    text += fmt::format("  %{}: {} = {}", i, instruction.dtype, format_instruction(instruction));
    if (!instruction.conditions.empty())
      text += fmt::format(" if {} >= 0", fmt::join(instruction.conditions, ", "));
    if (instruction.owns_padding) text += " and padding";
    if (instruction.narrowed) text += " narrowed";
    text += i == program.result ? " result\n" : "\n";
  }
  return text;
}

}  // namespace kiln
