#include "compiler/size_rules.h"

#include <algorithm>
#include <unordered_set>

#include "ir/ops.h"

namespace kiln::compiler {
namespace {

/// How far from its first guess a size is sought.
constexpr i64 kFarthestSearch = 4096;

void append(Shape& to, const Shape& dims) { to.insert(to.end(), dims.begin(), dims.end()); }

bool allows(const Dim& symbol, i64 value) {
  const Bounds bounds = symbol.bounds();
  return value >= std::max<i64>(bounds.low, 1) && value <= bounds.high;
}

i64 count_failing(const Shape& conditions, const Bindings& sizes) {
  return std::ranges::count_if(conditions, [&](const Dim& condition) { return !condition.evaluate(sizes); });
}

/// Moves `symbol` to the nearest value at which `broken` holds and fewer of the conditions fail.
bool repair(const Dim& broken, const Dim& symbol, const Shape& conditions, Bindings& sizes) {
  const i64 failing = count_failing(conditions, sizes);
  const i64 start = symbol.evaluate(sizes);
  for (i64 distance = 1; distance <= kFarthestSearch; ++distance) {
    for (const i64 value : {start + distance, start - distance}) {
      if (!allows(symbol, value)) continue;
      sizes.set(symbol, value);
      if (broken.evaluate(sizes) && count_failing(conditions, sizes) < failing) return true;
    }
  }
  sizes.set(symbol, start);
  return false;
}

bool halve(const Dim& symbol, const Shape& conditions, Bindings& sizes) {
  const i64 start = symbol.evaluate(sizes);
  // An odd size tests the edges of tiles; the multiples are for graphs and guards that demand them.
  const i64 half = start / 2;
  for (const i64 value : {half | 1, half, half / 8 * 8, half / 32 * 32, half / 128 * 128}) {
    if (value >= start || !allows(symbol, value)) continue;
    sizes.set(symbol, value);
    if (all_hold(conditions, sizes)) return true;
  }
  sizes.set(symbol, start);
  return false;
}

}  // namespace

Dim run_count_symbol() { return Dim::symbol("run_count"); }

Shape symbols_in(const Shape& dims) {
  Shape symbols;
  std::unordered_set<u64> seen;
  for (const Dim& dim : dims) {
    for (const Dim& symbol : dim.symbols()) {
      if (seen.insert(symbol.as_symbol()->hash).second) symbols.push_back(symbol);
    }
  }
  return symbols;
}

Shape input_symbols(const Graph& graph) {
  Shape dims;
  for (const Port& input : graph.inputs()) append(dims, input.value.shape());
  return symbols_in(dims);
}

Shape symbols_of(const Region& region) {
  Shape dims;
  Shape own;
  const auto add_program = [&](const Program& program) {
    append(dims, program.shape);
    append(own, program.index);
    for (const Instruction& instruction : program.code) {
      dims.push_back(instruction.expression);
      append(dims, instruction.conditions);
      if (instruction.kind == Instruction::Kind::Lookup) own.push_back(instruction.symbol);
    }
  };
  if (region.anchor) for_each_dim(*region.anchor, [&](const Dim& dim) { dims.push_back(dim); });
  for (const RegionBuffer& buffer : region.buffers) dims.push_back(buffer.size);
  std::ranges::for_each(region.operands, add_program);
  add_program(region.epilogue);
  for (const Strided& result : region.results) {
    dims.push_back(result.offset);
    append(dims, result.strides);
  }
  Shape symbols = symbols_in(dims);
  std::erase_if(symbols, [&](const Dim& symbol) {
    return symbol.as_symbol()->kind == Atom::Kind::Index || std::ranges::count(own, symbol) > 0;
  });
  return symbols;
}

bool uses_any(const Dim& dim, const Shape& symbols) {
  return std::ranges::any_of(symbols, [&](const Dim& symbol) { return dim.uses(symbol); });
}

bool all_bound(const Dim& dim, const Bindings& sizes) {
  return std::ranges::all_of(dim.symbols(),
                             [&](const Dim& symbol) { return sizes.find(*symbol.as_symbol()).has_value(); });
}

bool all_hold(const Shape& conditions, const Bindings& sizes) {
  return std::ranges::all_of(conditions,
                             [&](const Dim& condition) { return condition.evaluate(sizes) != 0; });
}

Shape conditions_of(const Graph& graph, const Bindings& sizes) {
  Shape conditions;
  std::unordered_set<Dim> seen;
  for (const auto& node : graph.nodes()) {
    if (!node->is(ops::kCheck)) continue;
    const Dim& condition = node->attrs.dim("condition");
    if (seen.insert(condition).second && all_bound(condition, sizes)) conditions.push_back(condition);
  }
  return conditions;
}

void satisfy(const Shape& conditions, const Shape& free, Bindings& sizes) {
  const auto repairs = [&](const Dim& condition) {
    return !condition.evaluate(sizes) && std::ranges::any_of(free, [&](const Dim& symbol) {
      return condition.uses(symbol) && repair(condition, symbol, conditions, sizes);
    });
  };
  while (std::ranges::any_of(conditions, repairs)) {
  }
}

Bindings shrink(Bindings sizes, const Shape& symbols, const Shape& conditions,
                const std::function<bool(const Bindings&)>& small_enough) {
  Shape largest_first = symbols;
  while (!small_enough(sizes)) {
    std::ranges::stable_sort(largest_first, std::greater(),
                             [&](const Dim& dim) { return dim.evaluate(sizes); });
    if (std::ranges::none_of(largest_first,
                             [&](const Dim& symbol) { return halve(symbol, conditions, sizes); }))
      break;
  }
  return sizes;
}

}  // namespace kiln::compiler
