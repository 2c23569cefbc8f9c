#include "backends/cpu/executor/steps.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <map>
#include <utility>

#include "backends/cpu/executor/step_storage.h"
#include "backends/cpu/simd/elementwise.h"
#include "base/dispatch.h"

namespace kiln::cpu {
namespace {

using Kind = Step::Kind;

int size_of(DType dtype) { return static_cast<int>(bytes_of(dtype)); }

class Lowering {
 public:
  explicit Lowering(const LoopNest& nest)
      : nest_(nest), across_(nest.order().end()[-2]), along_(nest.order().back()) {
    for (int loop = 0; loop < nest.extents().size(); ++loop) {
      if (nest.extents()[loop] != 1) real_loops_ |= 1u << loop;
    }
  }

  Steps run() {
    const Program& program = nest_.program();
    readers_.resize(program.code.size());
    for (const Instruction& instruction : program.code) {
      for (const int arg : instruction.args) ++readers_[arg];
    }
    if (program.result >= 0) ++readers_[program.result];
    for (const Instruction& instruction : program.code) values_.push_back(lower(instruction));
    if (program.result >= 0) {
      const int result = values_[program.result].computed;
      store(tile_access(Kind::Store, step(result).bytes), result);
    }
    return std::move(result_);
  }

 private:
  /// The steps that hold an instruction's value in its compute type and, if at hand, as it is stored.
  struct Lowered {
    int computed = -1, stored = -1;
  };

  const Step& step(int position) const { return result_.steps[position]; }

  int add(Step added) {
    for (const int* input : inputs_of(added)) {
      if (*input < 0) continue;
      added.triggers |= step(*input).triggers;
      added.varies_across |= step(*input).varies_across;
      added.varies_along |= step(*input).varies_along;
    }
    if ((added.triggers & real_loops_) == real_loops_) added.triggers |= kOnEveryBlock;
    if (added.kind == Kind::Fill) added.triggers = kOnStart;
    auto& steps = result_.steps;
    const auto equal = added.kind == Kind::Store ? steps.end() : std::ranges::find(steps, added);
    if (equal != steps.end()) return static_cast<int>(equal - steps.begin());
    steps.push_back(std::move(added));
    return static_cast<int>(steps.size()) - 1;
  }

  void depend_on_loop(Step& user, int loop) const {
    user.triggers |= 1u << loop;
    user.varies_across |= loop == across_;
    user.varies_along |= loop == along_;
  }

  int use_affine(Step& user, const Affine& affine) {
    for (int loop = 0; loop < affine.strides.size(); ++loop) {
      if (affine.strides[loop] != 0) depend_on_loop(user, loop);
    }
    auto& affines = result_.affines;
    if (!std::ranges::count(affines, affine)) affines.push_back(affine);
    return static_cast<int>(std::ranges::find(affines, affine) - affines.begin());
  }

  int repeated(int value, bool across, bool along) {
    if (step(value).varies_across == across && step(value).varies_along == along) return value;
    const Kind kind = step(value).triggers & real_loops_ ? Kind::Repeat : Kind::Fill;
    return add({kind, step(value).bytes, across, along, kOnResize, {value, -1, -1}});
  }

  int map(MapLoop loop, DType result, const std::vector<int>& args) {
    Step mapped{.kind = Kind::Map, .bytes = size_of(result), .loop = loop};
    const bool across = std::ranges::any_of(args, [&](int arg) { return step(arg).varies_across; });
    const bool along = std::ranges::any_of(args, [&](int arg) { return step(arg).varies_along; });
    for (int i = 0; i < args.size(); ++i) mapped.args[i] = repeated(args[i], across, along);
    return add(mapped);
  }

  int apply(ScalarOp op, DType dtype, const std::vector<int>& args) {
    return map(scalar_loop(op, dtype), gives_bool(op) ? DType::Bool : dtype, args);
  }

  /// Either may be missing.
  int joined(ScalarOp op, DType dtype, int a, int b) {
    return a < 0 ? b : b < 0 ? a : apply(op, dtype, {a, b});
  }

  int converted(int value, DType from, DType to) {
    return from == to ? value : map(convert_loop(from, to), to, {value});
  }

  int constant(const Tensor& scalar) {
    Step result{.kind = Kind::Constant, .bytes = size_of(scalar.dtype())};
    std::memcpy(&result.bits, scalar.data(), result.bytes);
    return add(result);
  }

  // Index arithmetic.

  int integer(const Dim& expression) {
    const auto [affine, rest] = nest_.split(expression);
    const auto [of_line, of_element] = sums(rest);
    const int irregular = joined(ScalarOp::Add, DType::I64, of_line, of_element);
    if (irregular >= 0 && affine == nest_.split(0).affine) return irregular;
    Step ramp{.kind = Kind::Ramp, .bytes = sizeof(i64)};
    ramp.affine = use_affine(ramp, affine);
    return joined(ScalarOp::Add, DType::I64, add(ramp), irregular);
  }

  /// The sums of the products that do not vary along a line, and of those that do. Either may be missing.
  std::pair<int, int> sums(const std::vector<Product>& products) {
    std::pair totals(-1, -1);
    for (const auto& [coefficient, factors] : products) {
      int product = coefficient == 1 ? -1 : integer(coefficient);
      for (const auto& atom : factors) product = joined(ScalarOp::Mul, DType::I64, product, factor(atom));
      int& total = step(product).varies_along ? totals.second : totals.first;
      total = joined(ScalarOp::Add, DType::I64, total, product);
    }
    return totals;
  }

  int factor(const std::shared_ptr<const Atom>& atom) {
    if (!atom->is_symbol())
      return map(atom_loop(atom->kind), DType::I64, {integer(atom->a), integer(atom->b)});
    const auto lookup = lookups_.find(atom->hash);
    return lookup != lookups_.end() ? lookup->second : integer(Dim::of(atom));
  }

  void restrict_to(Step& user, const Shape& conditions) {
    for (const Dim& condition : conditions) {
      if (condition.bounds().low >= 0) continue;
      const auto [affine, rest] = nest_.split(condition);
      if (rest.empty() && (affine.strides[across_] == 0 || affine.strides[along_] == 0)) {
        user.ranges.push_back(use_affine(user, affine));
      } else {
        const int holds = apply(ScalarOp::LessEqual, DType::I64, {integer(0), integer(condition)});
        user.mask = joined(ScalarOp::BitAnd, DType::Bool, user.mask, holds);
      }
    }
  }

  int inside(const Shape& conditions) {
    Step ranges{.kind = Kind::Inside, .bytes = 1};
    restrict_to(ranges, conditions);
    const int mask = std::exchange(ranges.mask, -1);
    return mask >= 0 && ranges.ranges.empty() ? mask
                                              : joined(ScalarOp::BitAnd, DType::Bool, add(ranges), mask);
  }

  // Memory.

  Step access(Kind kind, const Instruction& instruction) {
    Step result{.kind = kind, .bytes = size_of(instruction.dtype), .buffer = instruction.buffer};
    const auto [affine, rest] = nest_.split(instruction.expression);
    result.affine = use_affine(result, affine);
    std::tie(result.line_offsets, result.offsets) = sums(rest);
    restrict_to(result, instruction.conditions);
    return result;
  }

  /// Where all lines are gathered alike, how to do that is worked out only when the offsets change.
  int load(const Instruction& instruction) {
    Step result = access(Kind::Load, instruction);
    const auto varies_along = [&](int affine) { return result_.affines[affine].strides[along_] != 0; };
    if (result.bytes == sizeof(u32) && result.offsets >= 0 && !step(result.offsets).varies_across &&
        result.mask < 0 && !varies_along(result.affine) && std::ranges::none_of(result.ranges, varies_along))
      result.args[0] = add({.kind = Kind::Shuffles, .args = {result.offsets, -1, -1}});
    return add(result);
  }

  Step whole_block(Step result) const {
    for (int loop = 0; loop < nest_.extents().size(); ++loop) {
      if (real_loops_ >> loop & 1) depend_on_loop(result, loop);
    }
    return result;
  }

  Step tile_access(Kind kind, int bytes) const { return whole_block({.kind = kind, .bytes = bytes}); }

  void store(Step destination, int value) {
    destination = whole_block(destination);
    destination.args[0] = repeated(value, destination.varies_across, destination.varies_along);
    add(destination);
  }

  // Instructions.

  int as_stored(const Lowered& value, DType dtype) {
    return value.stored >= 0 ? value.stored : converted(value.computed, compute_type(dtype), dtype);
  }
  Lowered from_stored(int stored, DType dtype) {
    return {converted(stored, dtype, compute_type(dtype)), stored};
  }

  /// x, if `value` is x `op` that number. Otherwise, or if there is no value, -1.
  int before_number(int value, ScalarOp op, f32 number) const {
    const std::vector<Instruction>& code = nest_.program().code;
    if (value < 0 || code[value].kind != Instruction::Kind::Scalar || code[value].op != op) return -1;
    const Instruction& second = code[code[value].args[1]];
    return second.kind == Instruction::Kind::Constant && second.constant.to_doubles()[0] == number
               ? code[value].args[0]
               : -1;
  }

  /// One step for a SiLU or hard swish in f32, which are x times a function of x. Otherwise -1.
  int gated(const Instruction& product) {
    if (product.op != ScalarOp::Mul || compute_type(product.dtype) != DType::F32) return -1;
    for (const int side : {0, 1}) {
      const Instruction& gate = nest_.program().code[product.args[side]];
      const int x = product.args[1 - side];
      const int unclamped =
          before_number(before_number(product.args[side], ScalarOp::Min, 1), ScalarOp::Max, 0);
      if (gate.op == ScalarOp::Sigmoid && gate.args[0] == x)
        return map(simd::silu_loop(), DType::F32, {values_[x].computed});
      if (before_number(before_number(unclamped, ScalarOp::Add, 0.5f), ScalarOp::Mul, 1.f / 6) == x)
        return map(simd::hard_swish_loop(), DType::F32, {values_[x].computed});
    }
    return -1;
  }

  /// One step for two arithmetic ops in f32, of which only the second reads the first. Otherwise -1.
  int with_op_before(const Instruction& second) {
    const std::vector<Instruction>& code = nest_.program().code;
    if (compute_type(second.dtype) != DType::F32 || second.args.size() != 2) return -1;
    for (int side = 0; side < (second.op == ScalarOp::Max ? 1 : 2); ++side) {
      const Instruction& first = code[second.args[side]];
      const MapLoop loop = simd::two_op_loop(first.op, second.op);
      if (!loop || first.kind != Instruction::Kind::Scalar || readers_[second.args[side]] != 1) continue;
      // It may be part of another step already, or be computed less often than the second.
      const Step& alone = step(values_[second.args[side]].computed);
      const int other = values_[second.args[1 - side]].computed;
      if (alone.loop != scalar_loop(first.op, DType::F32) || (step(other).triggers & ~alone.triggers))
        continue;
      return map(loop, DType::F32, {values_[first.args[0]].computed, values_[first.args[1]].computed, other});
    }
    return -1;
  }

  Lowered lower_scalar(const Instruction& instruction) {
    const DType from = nest_.program().code[instruction.args.back()].dtype;
    const DType to = instruction.dtype;
    const Lowered last = values_[instruction.args.back()];
    if (instruction.op == ScalarOp::Bitcast) return from_stored(as_stored(last, from), to);
    if (instruction.op == ScalarOp::Cast) {
      const Lowered cast{converted(last.computed, compute_type(from), compute_type(to))};
      return instruction.narrowed ? cast : from_stored(as_stored(cast, to), to);
    }
    if (const int step = gated(instruction); step >= 0) return {step};
    if (const int step = with_op_before(instruction); step >= 0) return {step};
    std::vector<int> args;
    for (const int arg : instruction.args) args.push_back(values_[arg].computed);
    return {apply(instruction.op, compute_type(from), args)};
  }

  /// x, if a lookup's index is select(x < 0, x + extent, x), as ONNX's gathers have it. Otherwise -1.
  int unwrapped_index(const Instruction& lookup) const {
    const std::vector<Instruction>& code = nest_.program().code;
    const Instruction& index = code[lookup.args[0]];
    if (index.kind != Instruction::Kind::Scalar || index.op != ScalarOp::Select || index.dtype != DType::I64)
      return -1;
    const int x = index.args[2];
    const Instruction& sum = code[index.args[1]];
    if (before_number(index.args[0], ScalarOp::Less, 0) != x || sum.op != ScalarOp::Add || sum.args[0] != x)
      return -1;
    const Instruction& size = code[sum.args[1]];
    const bool adds_extent =
        size.kind == Instruction::Kind::Constant
            ? lookup.expression == size.constant.to_integers()[0]
            : size.kind == Instruction::Kind::Index && size.expression == lookup.expression;
    return adds_extent ? x : -1;
  }

  void lower_lookup(const Instruction& lookup) {
    const int unwrapped = unwrapped_index(lookup);
    const DType dtype = compute_type(nest_.program().code[lookup.args[0]].dtype);
    const int index =
        converted(values_[unwrapped >= 0 ? unwrapped : lookup.args[0]].computed, dtype, DType::I64);
    Step clamp{.kind = Kind::Clamp, .bytes = sizeof(i64), .args = {index, -1, -1}, .wraps = unwrapped >= 0};
    clamp.affine = use_affine(clamp, nest_.split(lookup.expression).affine);
    if (!lookup.conditions.empty()) {
      clamp.mask = inside(lookup.conditions);
      const bool across = step(index).varies_across || step(clamp.mask).varies_across;
      const bool along = step(index).varies_along || step(clamp.mask).varies_along;
      clamp.args[0] = repeated(index, across, along);
      clamp.mask = repeated(clamp.mask, across, along);
    }
    lookups_[lookup.symbol.as_symbol()->hash] = add(clamp);
  }

  void lower_store(const Instruction& instruction) {
    const DType dtype = instruction.dtype;
    Lowered value = values_[instruction.args[0]];
    if (nest_.program().code[instruction.args[0]].dtype != dtype) value.stored = -1;
    const int stored = as_stored(value, dtype);
    if (instruction.narrowed && value.stored < 0 && is_float(dtype) && dtype != compute_type(dtype)) {
      const int infinity = constant(Tensor::of(DType::F32, {}, {std::numeric_limits<double>::infinity()}));
      const auto is_finite = [&](int x) {
        return apply(ScalarOp::Less, DType::F32, {apply(ScalarOp::Abs, DType::F32, {x}), infinity});
      };
      const int rounded = from_stored(stored, dtype).computed;
      int overflows = apply(ScalarOp::Less, DType::Bool, {is_finite(rounded), is_finite(value.computed)});
      if (!instruction.conditions.empty()) {
        overflows = apply(ScalarOp::BitAnd, DType::Bool, {overflows, inside(instruction.conditions)});
      }
      add({.kind = Kind::Overflow, .args = {overflows, -1, -1}});
    }
    Step destination = access(Kind::Store, instruction);
    if (instruction.op != ScalarOp::None) destination.loop = scalar_loop(instruction.op, dtype);
    store(destination, stored);
  }

  Lowered lower(const Instruction& instruction) {
    const DType computed = compute_type(instruction.dtype);
    switch (instruction.kind) {
      case Instruction::Kind::Constant: return {constant(instruction.constant.converted(computed))};
      case Instruction::Kind::Index: return {integer(instruction.expression)};
      case Instruction::Kind::Inside: return {inside(instruction.conditions)};
      case Instruction::Kind::Anchor: return {add(tile_access(Kind::Load, size_of(computed)))};
      case Instruction::Kind::Load: return from_stored(load(instruction), instruction.dtype);
      case Instruction::Kind::Scalar: return lower_scalar(instruction);
      case Instruction::Kind::Lookup: lower_lookup(instruction); break;
      case Instruction::Kind::Store: lower_store(instruction); break;
    }
    return {};
  }

  const LoopNest& nest_;
  int across_, along_;
  Triggers real_loops_ = 0;
  Steps result_;
  std::vector<Lowered> values_;
  std::vector<int> readers_;    ///< of each instruction
  std::map<u64, int> lookups_;  ///< by the symbol's hash
};

}  // namespace

Steps lower_to_steps(const LoopNest& nest) {
  require(nest.extents().size() <= kMostLoops, "the CPU back end takes at most {} axes", kMostLoops);
  return with_storage(Lowering(nest).run());
}

}  // namespace kiln::cpu
