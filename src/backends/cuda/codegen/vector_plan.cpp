#include "backends/cuda/codegen/vector_plan.h"

#include <algorithm>

#include "backends/cuda/codegen/index_terms.h"

namespace kiln::cuda {
namespace {

using Kind = Instruction::Kind;

/// Roughly the machine instructions for one value.
i64 cost_of(const Instruction& i) {
  using enum ScalarOp;
  if (i.kind == Kind::Constant || i.kind == Kind::Anchor) return 0;
  if (i.kind == Kind::Lookup) return 10;
  if (i.kind == Kind::Index) return 3 * std::ssize(i.expression.terms());
  switch (i.op) {
    case Div:
    case Sqrt:
    case Rsqrt:
    case Exp:
    case Tanh:
    case Erf:
    case Sigmoid:
    case Gelu: return 8;
    case Rem:
    case Pow:
    case Log:
    case Sin:
    case Cos:
    case Tan:
    case Softplus: return 30;
    default: return bytes_of(i.dtype) == 8 ? 4 : 1;
  }
}

}  // namespace

VectorPlan::VectorPlan(const Program& program, const CodeOptions& options)
    : program_(program),
      options_(options),
      axis_(options.axis < 0 ? options.axis + static_cast<int>(program.shape.size()) : options.axis),
      q_(Dim::index("#q", ceil_div(program.shape[axis_], options.width))),
      lane_(Dim::index("#lane", options.width)),
      accesses_(program.code.size()),
      lookups_(program.code.size()) {
  has_tail_ = !is_multiple(program.shape[axis_], options.width, assumed_);
  std::vector<int> all_lookups;
  for (int i = 0; i < program.code.size(); ++i) {
    const Instruction& instruction = program.code[i];
    int longest_run = options.width;
    for (const int lookup : all_lookups) {
      if (!instruction.mentions(program.code[lookup].symbol)) continue;
      lookups_[i].push_back(lookup);
      longest_run = std::min(longest_run, steady_runs_[lookup]);
    }
    in_lane_.push_back(in_lane(instruction));
    if (instruction.buffer >= 0) accesses_[i] = plan_access(instruction, longest_run);
    steady_runs_.push_back(steady_run(i, longest_run));
    if (instruction.kind == Kind::Lookup) all_lookups.push_back(i);
  }
}

VectorPlan::InLane VectorPlan::in_lane(const Instruction& instruction) {
  const auto rewrite = [&](const Dim& value) {
    const Dim substituted = value.substitute(program_.index[axis_], q_ * options_.width + lane_);
    return instruction.buffer >= 0 ? substituted
                                   : without_lane_in_atoms(substituted, lane_, options_.width, assumed_);
  };
  InLane result{rewrite(instruction.expression)};
  for (const Dim& condition : instruction.conditions) result.conditions.push_back(rewrite(condition));
  return result;
}

Shape VectorPlan::conditions(int instruction, bool with_tail) const {
  Shape result = in_lane_[instruction].conditions;
  if (with_tail && has_tail_) result.push_back(program_.shape[axis_] - 1 - q_ * options_.width - lane_);
  return result;
}

VectorUse VectorPlan::use() const {
  VectorUse use;
  for (int position = 0; position < program_.code.size(); ++position) {
    const Instruction& i = program_.code[position];
    use.instructions += cost_of(i) * options_.width / steady_runs_[position];
    if (i.buffer < 0) continue;
    const VectorAccess& access = accesses_[position];
    const int runs = options_.width / access.run;
    use.instructions += runs * (3 + std::ssize(access.conditions) + std::ssize(access.offset.terms()));
    int& widest = i.kind == Kind::Load ? use.load_width : use.store_width;
    widest = std::max(widest, access.elements());
    if (i.kind == Kind::Load)
      use.loaded_bytes += runs * std::max(4, access.elements() * static_cast<int>(bytes_of(i.dtype)));
  }
  return use;
}

Dim VectorPlan::guard() const {
  Shape factors;
  for (const auto& [size, factor] : assumed_) {
    const Dim holds = is_less(size % factor, 1);
    if (std::ranges::count(factors, holds) == 0) factors.push_back(holds);
  }
  return product(factors);
}

// Assumes only where that settles the whole question.
bool VectorPlan::is_multiple(const Dim& value, int factor, Assumptions& assumed) const {
  Assumptions all = assumed;
  const auto is_multiple_remainder = [&](const Dim& atom) {
    return atom.as_atom()->kind == Atom::Kind::Mod && is_multiple(atom.as_atom()->a, factor, all) &&
           is_multiple(atom.as_atom()->b, factor, all);
  };
  for (const auto& [coefficient, factors] : index_terms(value)) {
    if (proves_multiple(coefficient, factor) || std::ranges::any_of(factors, is_multiple_remainder)) continue;
    if (!options_.assume_aligned || (coefficient % factor).is_static() ||
        (options_.typical && coefficient.evaluate(*options_.typical) % factor != 0)) {
      return false;
    }
    all.emplace_back(coefficient, factor);
  }
  assumed = std::move(all);
  return true;
}

// With x and d multiples of the run, (x + r) / d = x / d and (x + r) % d = x % d + r. The simplifier knows
// that only of a static d.
Dim VectorPlan::without_lane_in_atoms(const Dim& value, const Dim& r, int run, Assumptions& assumed) const {
  const auto rewrite = [&](const Dim& factor) {
    const Atom& atom = *factor.as_atom();
    if (!factor.uses(r) || (atom.kind != Atom::Kind::Div && atom.kind != Atom::Kind::Mod)) return factor;
    Assumptions all = assumed;
    const Dim x = without_lane_in_atoms(atom.a, r, run, all) - r;
    const bool whole_runs = !x.uses(r) && !varies_on_device(atom.b) && proves_less_equal(0, atom.b) &&
                            is_multiple(x, run, all) && is_multiple(atom.b, run, all);
    if (!whole_runs && (x + r).uses(r)) return factor;
    assumed = std::move(all);
    if (!whole_runs) return combine(atom.kind, x + r, atom.b);
    return atom.kind == Atom::Kind::Div ? x / atom.b : x % atom.b + r;
  };
  Dim total = value.constant();
  for (const Term& term : value.terms()) {
    Dim part = term.coefficient;
    for (const auto& atom : term.factors) part *= rewrite(Dim::of(atom));
    total += part;
  }
  return total;
}

// A condition keeps its sign within a run if its quotient by the run's length stays the same.
bool VectorPlan::is_uniform_condition(const Dim& condition, const Dim& r, int run,
                                      Assumptions& assumed) const {
  if (!condition.uses(r) || !(condition / run).uses(r)) return true;
  Assumptions all = assumed;
  const Dim value = without_lane_in_atoms(condition, r, run, all);
  const auto starts_run = [&](const Dim& first) { return !first.uses(r) && is_multiple(first, run, all); };
  if (value.uses(r) && !starts_run(value - r) && !starts_run(value + r + 1)) return false;
  assumed = std::move(all);
  return true;
}

std::optional<VectorAccess> VectorPlan::try_run(const Instruction& access, int run) {
  VectorAccess plan{.run = run, .h = Dim::index("#h", options_.width / run), .r = Dim::index("#r", run)};
  const Dim position = q_ * options_.width + plan.h * run + plan.r;
  const auto in_run = [&](const Dim& value) { return value.substitute(program_.index[axis_], position); };
  Assumptions all = assumed_;
  plan.offset = without_lane_in_atoms(in_run(access.expression), plan.r, run, all);
  plan.uniform = access.kind == Kind::Load && !plan.offset.uses(plan.r);
  if (!plan.uniform) {
    plan.offset = plan.offset - plan.r;
    const bool fits = run * bytes_of(access.dtype) <= kBufferAlignment;
    if (!fits || plan.offset.uses(plan.r) || !is_multiple(plan.offset, run, all)) return std::nullopt;
  }

  for (const Dim& condition : access.conditions) plan.conditions.push_back(in_run(condition));
  // A shared element is wanted if the run's first lane is, and the vector's first lane always is.
  if (has_tail_ && !(run == options_.width && (plan.uniform || run == 1))) {
    plan.conditions.push_back(program_.shape[axis_] - 1 - position + (plan.uniform ? plan.r : 0));
  }
  for (Dim& condition : plan.conditions) {
    if (is_uniform_condition(condition, plan.r, run, all)) {
      condition = condition.substitute(plan.r, 0);
    } else {
      plan.conditions_vary = true;
    }
  }
  if (plan.uniform && plan.conditions_vary) return std::nullopt;
  std::erase_if(plan.conditions, [](const Dim& condition) { return proves_less_equal(0, condition); });
  assumed_ = std::move(all);
  return plan;
}

VectorAccess VectorPlan::plan_access(const Instruction& access, int longest_run) {
  for (int run = longest_run; run > 1; run /= 2) {
    if (std::optional<VectorAccess> plan = try_run(access, run)) return *std::move(plan);
  }
  return try_run(access, 1).value();
}

int VectorPlan::steady_run(int instruction, int longest_run) const {
  const Instruction& i = program_.code[instruction];
  if (i.kind == Kind::Anchor) return 1;
  if (i.kind == Kind::Load) return accesses_[instruction].uniform ? accesses_[instruction].run : 1;
  const auto uses_lane = [&](const Dim& value) { return value.uses(lane_); };
  if (i.kind == Kind::Index && uses_lane(expression(instruction))) return 1;
  if (i.kind == Kind::Inside && std::ranges::any_of(in_lane_[instruction].conditions, uses_lane)) return 1;
  for (const int arg : i.args) longest_run = std::min(longest_run, steady_runs_[arg]);
  return longest_run;
}

}  // namespace kiln::cuda
