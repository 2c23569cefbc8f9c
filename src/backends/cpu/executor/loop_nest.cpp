#include "backends/cpu/executor/loop_nest.h"

#include <algorithm>
#include <numeric>

#include "compiler/size_rules.h"

namespace kiln::cpu {
namespace {

using compiler::uses_any;
using Kind = Instruction::Kind;

/// A block with fewer elements spends more time on its steps than on their work.
constexpr i64 kLeastBlock = 64;
constexpr i64 kShortestGatheredLine = 8;
constexpr i64 kShortestInterleavedLine = 8;
/// Lines up to this long, as a pixel shuffle has, leave most of a vector empty.
constexpr i64 kMostPhases = 4;

Shape expressions_of(const Program& program) {
  Shape expressions;
  for (const Instruction& instruction : program.code) {
    expressions.push_back(instruction.expression);
    expressions.insert(expressions.end(), instruction.conditions.begin(), instruction.conditions.end());
  }
  std::erase_if(expressions, [](const Dim& expression) { return expression.is_static(); });
  return expressions;
}

Program with_axes(const Program& program, const Extents& axes) {
  Shape shape;
  for (const i64 axis : axes) shape.push_back(program.shape[axis]);
  return program.reindexed(shape, [&](const Shape& index) {
    Shape old(program.shape.size(), 0);
    for (int i = 0; i < axes.size(); ++i) old[axes[i]] = index[i];
    return old;
  });
}

Program with_axis_split(const Program& program, int axis, const Dim& inner) {
  Shape shape = program.shape;
  shape[axis] = shape[axis] / inner;
  shape.insert(shape.begin() + axis + 1, inner);
  return program.reindexed(shape, [&](Shape index) {
    index[axis] = index[axis] * inner + index[axis + 1];
    index.erase(index.begin() + axis + 1);
    return index;
  });
}

Shape varying_symbols(const Program& program) {
  Shape symbols = program.index;
  for (const Instruction& instruction : program.code) {
    if (instruction.kind == Kind::Lookup) symbols.push_back(instruction.symbol);
  }
  return symbols;
}

int position_of(const Atom& atom, const Shape& symbols) {
  const auto found = std::ranges::find_if(symbols, [&](const Dim& symbol) {
    return atom.is_symbol() && symbol.as_symbol() && symbol.as_symbol()->hash == atom.hash;
  });
  return found == symbols.end() ? -1 : static_cast<int>(found - symbols.begin());
}

}  // namespace

LoopNest::LoopNest(const Program& program, const MatrixAxes& axes, const Bindings& typical, bool keep_order) {
  Extents kept;
  const auto is_real = [&](i64 axis) { return program.shape[axis] != 1; };
  std::ranges::copy_if(axes.rows, std::back_inserter(kept), is_real);
  row_loops_ = static_cast<int>(kept.size());
  std::ranges::copy_if(axes.columns, std::back_inserter(kept), is_real);
  program_ = with_axes(program, kept);

  split_axes();
  merge_axes();
  order_.resize(extents_.size());
  std::iota(order_.begin(), order_.end(), 0);
  std::ranges::stable_partition(order_, [&](int loop) { return extents_[loop] == 1; });
  if (!keep_order) choose_order(typical);
}

SplitExpression LoopNest::split(const Dim& expression) const {
  SplitExpression result{{expression.constant(), Shape(counters_.size(), 0)}};
  for (const Term& term : expression.terms()) {
    Product product{term.coefficient};
    for (const auto& atom : term.factors) {
      if (const Dim factor = Dim::of(atom); uses_any(factor, varying_)) {
        product.factors.push_back(atom);
      } else {
        product.coefficient *= factor;
      }
    }
    if (product.factors.empty()) {
      result.affine.base += product.coefficient;
    } else if (product.factors.size() > 1 || position_of(*product.factors[0], program_.index) < 0) {
      result.rest.push_back(std::move(product));
    } else if (const int loop = position_of(*product.factors[0], counters_); loop >= 0) {
      result.affine.strides[loop] += product.coefficient;
    }
  }
  return result;
}

void LoopNest::split_axes() {
  // Sizes that are symbols could be split for ever, each time to no effect.
  constexpr int kMostSplits = 8;
  for (int splits = 0;; ++splits) {
    extents_ = program_.shape;
    counters_ = program_.index;
    varying_ = varying_symbols(program_);
    const auto try_split = [&](const Dim& expression) { return split_an_axis(expression); };
    if (splits == kMostSplits || std::ranges::none_of(expressions_of(program_), try_split)) return;
  }
}

bool LoopNest::split_an_axis(const Dim& expression) {
  const SplitExpression whole = split(expression);
  for (const Product& product : whole.rest) {
    for (const auto& atom : product.factors) {
      if (atom->is_symbol()) continue;
      if (split_an_axis(atom->a) || split_an_axis(atom->b)) return true;
      if ((atom->kind != Atom::Kind::Div && atom->kind != Atom::Kind::Mod) || uses_any(atom->b, varying_)) {
        continue;
      }
      const Shape strides = split(atom->a).affine.strides;
      for (int axis = 0; axis < strides.size(); ++axis) {
        if (strides[axis] == 0 || !proves_multiple(atom->b, strides[axis])) continue;
        const Dim inner = atom->b / strides[axis];
        const Dim& extent = extents_[axis];
        if (inner == 1 || inner == extent || inner.bounds().low < 0 || extent / inner * inner != extent) {
          continue;
        }
        // Repeating each element of a line a few times is only a shuffle. Repeating it more often costs
        // little too if every line reads the same ones, as a group norm's factors are.
        const bool repeats =
            axis + 1 == strides.size() && whole.affine.strides[axis] == 0 && product.coefficient == 1;
        const bool same_for_all_lines =
            axis > 0 && whole.rest.size() == 1 && whole.affine.strides == Shape(strides.size(), 0);
        if (repeats && atom->kind == Atom::Kind::Div &&
            inner.bounds().high <= (same_for_all_lines ? kLeastBlock : 2 * kMostPhases))
          continue;
        program_ = with_axis_split(program_, axis, inner);
        if (axis < row_loops_) ++row_loops_;
        return true;
      }
    }
  }
  return false;
}

void LoopNest::collect_affine_parts(const Dim& expression, std::vector<Affine>& parts) const {
  const SplitExpression whole = split(expression);
  parts.push_back(whole.affine);
  for (const Product& product : whole.rest) {
    for (const auto& atom : product.factors) {
      if (atom->is_symbol()) {
        parts.push_back(split(Dim::of(atom)).affine);
      } else {
        collect_affine_parts(atom->a, parts);
        collect_affine_parts(atom->b, parts);
      }
    }
  }
}

void LoopNest::merge_axes() {
  std::vector<Affine> parts;
  for (const Dim& expression : expressions_of(program_)) collect_affine_parts(expression, parts);
  const auto continues_previous = [&](int axis) {
    return std::ranges::all_of(parts, [&](const Affine& part) {
      return part.strides[axis - 1] == part.strides[axis] * program_.shape[axis];
    });
  };
  extents_.clear();
  counters_.clear();
  const auto add_group = [&](int first, int end) {
    extents_.push_back(1);
    counters_.push_back(0);
    for (int axis = first; axis < end; ++axis) {
      if (axis > first && !continues_previous(axis)) {
        extents_.push_back(1);
        counters_.push_back(0);
      }
      extents_.back() *= program_.shape[axis];
      counters_.back() = program_.index[axis];
    }
    return static_cast<int>(extents_.size());
  };
  const int row_axes = row_loops_;
  row_loops_ = add_group(0, row_axes);
  add_group(row_axes, static_cast<int>(program_.shape.size()));
}

void LoopNest::choose_order(const Bindings& typical) {
  const Extents extents = evaluate(extents_, typical);
  std::ranges::stable_partition(order_, [&](int loop) { return extents[loop] == 1; });

  // The typical strides of each array, with the first store's in front.
  std::vector<Extents> arrays;
  for (const Kind kind : {Kind::Store, Kind::Load}) {
    for (const Instruction& access : program_.code) {
      if (access.kind != kind) continue;
      Extents& strides = arrays.emplace_back(evaluate(split(access.expression).affine.strides, typical));
      for (int loop = 0; loop < extents.size(); ++loop) {
        strides[loop] = extents[loop] == 1 ? -1 : std::abs(strides[loop]);
      }
    }
  }
  const auto is_anchor = [](const Instruction& instruction) { return instruction.kind == Kind::Anchor; };
  if (program_.result >= 0 || std::ranges::any_of(program_.code, is_anchor)) {
    Extents tile(extents.size(), -1);
    for (i64 stride = 1, loop = std::ssize(extents) - 1; loop >= 0; stride *= extents[loop--]) {
      if (extents[loop] != 1) tile[loop] = stride;
    }
    arrays.push_back(tile);
  }

  const auto visits_each_element = [](const Extents& strides) { return !std::ranges::count(strides, 0); };
  if (const auto lead = std::ranges::find_if(arrays, visits_each_element); lead != arrays.end()) {
    std::ranges::stable_sort(order_, std::greater(),
                             [&](int loop) { return static_cast<u64>((*lead)[loop]); });
  }

  int along = order_.back();
  const auto run_across = [&](int loop) {
    const auto place = std::ranges::find(order_, loop);
    std::rotate(place, place + 1, order_.end() - 1);
  };
  for (const Extents& strides : arrays) {
    const auto unit = std::ranges::find(strides, 1);
    if (strides[along] <= 1 || unit == strides.end()) continue;
    const auto contiguous = static_cast<int>(unit - strides.begin());
    // A few phases that interleave long lines are better taken one at a time.
    if (const int next = order_.end()[-2]; extents[along] <= kMostPhases && next != contiguous &&
                                           extents[next] * extents[contiguous] >= 2 * kLeastBlock) {
      std::swap(order_.back(), order_.end()[-2]);
      along = next;
    }
    run_across(contiguous);
    transposes_ = true;
    break;
  }
  // A plain copy takes a third loop at once, so a small block that interleaves whole vectors will do.
  const int across = order_.end()[-2];
  const bool only_interleaves = transposes_ && program_.code.size() == 2 && extents[along] <= kMostPhases &&
                                extents[across] >= kShortestInterleavedLine && arrays[0][along] == 1 &&
                                arrays[0][across] == extents[along];
  for (const i64 wanted : {transposes_ ? kLeastBlock : 4 * kLeastBlock, kLeastBlock}) {
    if (only_interleaves) break;
    const auto fills_block = [&](int loop) { return extents[loop] * extents[along] >= wanted; };
    const auto filling = std::find_if(order_.rbegin() + 1, order_.rend(), fills_block);
    if (filling == order_.rend()) continue;
    run_across(*filling);
    break;
  }

  // Gathering single elements along long lines beats gathering pixels of a few channels.
  const bool gathers = varying_.size() > program_.index.size();
  if (gathers && extents[along] < kShortestGatheredLine && extents[order_.end()[-2]] > extents[along]) {
    std::swap(order_.back(), order_.end()[-2]);
    transposes_ = true;
  }
}

}  // namespace kiln::cpu
