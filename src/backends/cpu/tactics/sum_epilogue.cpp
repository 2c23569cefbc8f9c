#include "backends/cpu/tactics/sum_epilogue.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "backends/cpu/tactics/epilogue_walk.h"

namespace kiln::cpu {
namespace {

using Kind = Instruction::Kind;
using StageKind = simd::SumStage::Kind;
using Numbers = std::vector<f32>;

/// A few such factors cannot take a sum to infinity, and so not to NaN.
bool are_moderate(const std::vector<double>& numbers) {
  return std::ranges::all_of(numbers, [](double x) { return std::abs(x) <= 1e6; });
}

bool is_byte(DType dtype) { return dtype == DType::U8 || dtype == DType::I8; }

bool are_whole(const Numbers& numbers) {
  return std::ranges::all_of(numbers, [](f32 x) { return x == std::trunc(x); });
}

}  // namespace

/// Follows a program from its i32 anchor for as long as each instruction is a stage.
class SumStagePeeler : EpilogueWalk {
 public:
  SumStagePeeler(const Region& region, const MatrixAxes& axes, SumEpilogue& epilogue)
      : EpilogueWalk(region.epilogue, axes), buffers_(region.buffers), epilogue_(epilogue) {}

  /// Gives what remains; none if the stages reach the store.
  std::optional<Program> peel() {
    if (value_ == program_.code.size() || current().dtype != DType::I32) return program_;
    const int sums = value_;
    take_excess();
    if (!take_cast(DType::F32)) {
      value_ = sums;
      return program_;
    }
    epilogue_.converts_ = true;
    while (take_arithmetic() || take_limit() || take_slopes() || take_rounding()) {
    }
    return take_store() ? std::nullopt : std::optional(rest());
  }

 private:
  using Stage = SumEpilogue::Stage;

  const Instruction& current() const { return program_.code[value_]; }
  Numbers repeated(f32 number) const { return Numbers(epilogue_.columns_, number); }

  /// The one instruction that reads `value`, if it reads it once; else -1.
  int only_user(int value) const {
    const std::vector<int> users = users_of(value);
    return users.size() == 1 && std::ranges::count(program_.code[users[0]].args, value) == 1 ? users[0] : -1;
  }
  bool applies(int user, ScalarOp op) const { return user >= 0 && program_.code[user].op == op; }

  /// For each column, the value of a constant that is the same in all rows.
  std::optional<std::vector<double>> by_column(const Instruction& constant) const {
    if (constant.kind == Kind::Constant)
      return std::vector<double>(epilogue_.columns_, constant.constant.to_doubles()[0]);
    const std::optional<Strided> matrix = constant.kind == Kind::Load ? rows_of(constant) : std::nullopt;
    if (!matrix || matrix->strides[0] != 0 || !matrix->offset.is_static() ||
        !buffers_[matrix->buffer].is_constant())
      return std::nullopt;
    const Tensor& whole = buffers_[matrix->buffer].constant;
    void* first = static_cast<std::byte*>(whole.data()) + matrix->offset.value() * bytes_of(constant.dtype);
    return Tensor(constant.dtype, {epilogue_.columns_}, {whole.storage(), first}).to_doubles();
  }

  /// Applies to `stage`, which gives the value `args[side]`, an instruction whose other operand is a
  /// constant.
  bool take_constant(const Instruction& step, int side, Stage& stage) const {
    const bool subtracts = step.op == ScalarOp::Sub && side == 0;
    if (step.op != ScalarOp::Mul && step.op != ScalarOp::Add && !subtracts) return false;
    const std::optional<std::vector<double>> constant = by_column(program_.code[step.args[1 - side]]);
    if (!constant || !are_moderate(*constant)) return false;
    for (i64 c = 0; c < epilogue_.columns_; ++c) {
      const auto number = static_cast<f32>((*constant)[c]);
      if (step.op == ScalarOp::Mul) {
        stage.factors[c] *= number;
        stage.shifts[c] *= number;
      } else {
        stage.shifts[c] += subtracts ? -number : number;
      }
    }
    return true;
  }

  /// The stage that adds `value`, if that is a scaled array.
  std::optional<Stage> as_addend(const Instruction& value) const {
    if (value.kind == Kind::Load) {
      const std::optional<Strided> matrix = rows_of(value);
      if (!matrix || (value.dtype != DType::F32 && !is_byte(value.dtype))) return std::nullopt;
      return Stage{StageKind::AddArray, repeated(1), repeated(0), matrix, value.dtype};
    }
    if (value.kind != Kind::Scalar || value.dtype != DType::F32) return std::nullopt;
    std::optional<Stage> stage = as_addend(program_.code[value.args[0]]);
    return stage && (value.op == ScalarOp::Cast || take_constant(value, 0, *stage)) ? stage : std::nullopt;
  }

  void take_excess() {
    const int user = only_user(value_);
    if (!applies(user, ScalarOp::Sub) || program_.code[user].args[0] != value_) return;
    if (const auto excess = by_column(*partner(user, ScalarOp::Sub))) {
      epilogue_.excess_.assign(excess->begin(), excess->end());
      value_ = user;
    }
  }

  bool take_cast(DType dtype) {
    const int user = only_user(value_);
    if (!applies(user, ScalarOp::Cast) || program_.code[user].dtype != dtype) return false;
    value_ = user;
    return true;
  }

  bool ends_with(StageKind kind) const {
    return !epilogue_.stages_.empty() && epilogue_.stages_.back().kind == kind;
  }

  bool push(Stage stage, int user) {
    epilogue_.stages_.push_back(std::move(stage));
    value_ = user;
    return true;
  }

  bool take_arithmetic() {
    const int user = only_user(value_);
    if (user < 0 || program_.code[user].args.size() != 2) return false;
    const Instruction& step = program_.code[user];
    const int side = step.args[0] == value_ ? 0 : 1;
    std::vector<Stage>& stages = epilogue_.stages_;
    const bool continues = ends_with(StageKind::Affine);
    if (Stage affine = continues ? stages.back() : Stage{StageKind::Affine, repeated(1), repeated(0)};
        take_constant(step, side, affine)) {
      if (continues) stages.pop_back();
      whole_ = whole_ && are_whole(affine.factors) && are_whole(affine.shifts);
      return push(std::move(affine), user);
    }
    std::optional<Stage> addend =
        step.op == ScalarOp::Add ? as_addend(program_.code[step.args[1 - side]]) : std::nullopt;
    if (!addend) return false;
    whole_ = false;
    may_be_nan_ = may_be_nan_ || addend->array_type == DType::F32;
    if (const Numbers shifts = std::exchange(addend->shifts, {}); shifts != repeated(0)) {
      if (!continues) stages.push_back({StageKind::Affine, repeated(1), repeated(0)});
      std::ranges::transform(stages.back().shifts, shifts, stages.back().shifts.begin(), std::plus());
    }
    return push(std::move(*addend), user);
  }

  bool take_limit() {
    const int user = only_user(value_);
    const bool lower = applies(user, ScalarOp::Max);
    if (!lower && !applies(user, ScalarOp::Min)) return false;
    const std::optional<f32> limit = number_of(partner(user, program_.code[user].op));
    if (!limit || !are_moderate({*limit})) return false;
    whole_ = whole_ && are_whole({*limit});
    return push(
        {.kind = StageKind::Clamp, .low = lower ? *limit : -HUGE_VALF, .high = lower ? HUGE_VALF : *limit},
        user);
  }

  bool take_slopes() {
    const std::optional<Slopes> found = slopes();
    const auto factors = found ? by_column(*found->slope) : std::nullopt;
    if (!factors) return false;
    whole_ = false;
    may_be_nan_ = may_be_nan_ || !are_moderate(*factors);
    return push({StageKind::Slopes, Numbers(factors->begin(), factors->end())}, found->select);
  }

  /// A round, or a cast of whole numbers to codes, or one back.
  bool take_rounding() {
    const int user = only_user(value_);
    if (take_cast(DType::F32)) return true;
    if (applies(user, ScalarOp::Round)) {
      whole_ = true;
      return push({StageKind::Round}, user);
    }
    if (!whole_ || !applies(user, ScalarOp::Cast) || !is_byte(program_.code[user].dtype)) return false;
    // The rest takes only f32 from the stages.
    const int next = only_user(user);
    const bool widens = applies(next, ScalarOp::Cast) && program_.code[next].dtype == DType::F32;
    if (!widens && !stores(user)) return false;
    if (std::exchange(may_be_nan_, false)) push({StageKind::NanToZero}, user);
    const f32 low = program_.code[user].dtype == DType::U8 ? 0 : -128;
    widens ? saturate(low) : leave_rounding_to_the_store(low);
    value_ = user;
    return true;
  }

  /// A zero point that was just added moves after the limits, where it joins the arithmetic that follows.
  void saturate(f32 low) {
    std::vector<Stage>& stages = epilogue_.stages_;
    const bool shifts = ends_with(StageKind::Affine) && stages.back().factors == repeated(1) &&
                        stages.back().shifts == repeated(stages.back().shifts[0]);
    if (shifts) low -= stages.back().shifts[0];
    stages.insert(stages.end() - (shifts ? 1 : 0), {.kind = StageKind::Clamp, .low = low, .high = low + 255});
  }

  void leave_rounding_to_the_store(f32 low) {
    std::vector<Stage>& stages = epilogue_.stages_;
    if (ends_with(StageKind::Round)) stages.pop_back();
    if (ends_with(StageKind::Clamp) && stages.back().low <= low && stages.back().high >= low + 255)
      stages.pop_back();
  }

  /// Whether all that the program still does is to store `value` in a matrix.
  bool stores(int value) const {
    const int user = only_user(value);
    return user >= 0 && program_.code[user].kind == Kind::Store && rows_of(program_.code[user]) &&
           program_.code[user].dtype == program_.code[value].dtype &&
           std::ranges::count(program_.code, Kind::Store, &Instruction::kind) == 1;
  }

  bool take_store() {
    if (!stores(value_)) return false;
    epilogue_.destination_ = rows_of(program_.code[only_user(value_)]);
    epilogue_.destination_type_ = current().dtype;
    return true;
  }

  const std::vector<RegionBuffer>& buffers_;
  SumEpilogue& epilogue_;
  bool may_be_nan_ = false;
  bool whole_ = true;  ///< the value is a whole number, or not finite
};

SumEpilogue::SumEpilogue(const Region& region, const MatrixAxes& axes, const Bindings& typical)
    : columns_(region.epilogue.shape[axes.columns[0]].value()) {
  if (const std::optional<Program> rest = SumStagePeeler(region, axes, *this).peel())
    rest_.emplace(*rest, axes, typical);
}

SumEpilogue::Bound SumEpilogue::bind(const Bindings& sizes) const {
  const auto bound = [&](const std::optional<Strided>& matrix) {
    return matrix ? Array(*matrix, sizes) : Array();
  };
  std::vector<Array> arrays;
  for (const Stage& stage : stages_) arrays.push_back(bound(stage.array));
  const auto rest = rest_ ? std::optional(BoundProgram(*rest_, sizes)) : std::nullopt;
  const double row_cycles = (converts_ ? static_cast<double>(columns_) / 4 : 0) +
                            (rest ? rest->cycles() / static_cast<double>(std::max<i64>(rest->rows(), 1)) : 0);

  return [=, this, destination = bound(destination_)](const Call& call, Range rows, void* sums) {
    const auto at_row = [&](const Array& array, DType dtype, i64 row) -> simd::TypedMatrix {
      if (array.buffer < 0) return {};
      const i64 offset = array.offset + row * array.strides[0];
      return {static_cast<std::byte*>(call.buffers[array.buffer]) + offset * bytes_of(dtype), dtype,
              array.strides[0]};
    };
    const auto or_null = [](const auto& numbers) { return numbers.empty() ? nullptr : numbers.data(); };
    const Scratch memory(stages_.size() * sizeof(simd::SumStage));
    const std::span stages(reinterpret_cast<simd::SumStage*>(memory.data()), stages_.size());
    for (std::size_t i = 0; const Stage& stage : stages_) {
      stages[i] = {stage.kind,
                   or_null(stage.factors),
                   or_null(stage.shifts),
                   at_row(arrays[i], stage.array_type, 0),
                   stage.low,
                   stage.high};
      ++i;
    }
    parallel_for(rows.size(), row_cycles * static_cast<double>(rows.size()), [&](Range part) {
      i32* own = static_cast<i32*>(sums) + part.begin * columns_;
      const Range whole = part + rows.begin;
      if (converts_) {
        const simd::TypedMatrix result = rest ? simd::TypedMatrix{own, DType::F32, columns_}
                                              : at_row(destination, destination_type_, whole.begin);
        simd::requantize({own, columns_, or_null(excess_), stages, result}, whole.begin, whole.size());
      }
      if (rest) Executor(*rest, call).run(whole, {0, columns_}, own, columns_);
    });
  };
}

}  // namespace kiln::cpu
