#include "backends/cpu/tactics/epilogue.h"

#include <algorithm>
#include <cmath>

namespace kiln::cpu {

using Kind = Instruction::Kind;

/// Follows a program from its anchor, for as long as it meets the stages of a simd::Output in their order.
class StagePeeler {
 public:
  StagePeeler(const Program& program, const MatrixAxes& axes)
      : program_(program),
        axes_(axes),
        value_(static_cast<int>(std::ranges::find(program.code, Kind::Anchor, &Instruction::kind) -
                                program.code.begin())) {}

  /// Gives what remains, with the last stage's value as its anchor.
  Program peel(Epilogue& stages) {
    if (value_ == program_.code.size()) return program_;
    while (take_addition(stages)) {
    }
    take_slopes(stages);
    take_limit(ScalarOp::Max, stages.limits_.low);
    take_limit(ScalarOp::Min, stages.limits_.high);
    Program rest = program_;
    rest.code[value_] = {.kind = Kind::Anchor, .dtype = program_.code[value_].dtype};
    return rest.pruned();
  }

  /// The f32 matrix with contiguous rows that a Load or Store reaches.
  std::optional<Strided> matrix_of(const Instruction& access) const {
    std::optional<Strided> array = access.buffer >= 0 ? program_.strided(access) : std::nullopt;
    if (!array || access.dtype != DType::F32) return std::nullopt;
    if (array->strides[axes_.columns[0]] != 1 && program_.shape[axes_.columns[0]] != 1) return std::nullopt;
    std::optional<Dim> pitch;
    Dim rows = 1;
    for (auto axis = axes_.rows.rbegin(); axis != axes_.rows.rend(); rows *= program_.shape[*axis++]) {
      if (program_.shape[*axis] == 1) continue;
      if (!pitch) pitch = array->strides[*axis];
      if (array->strides[*axis] != *pitch * rows) return std::nullopt;
    }
    array->strides = {pitch.value_or(0), 1};
    return array;
  }

 private:
  std::vector<int> users_of(int value) const {
    std::vector<int> users;
    for (int user = 0; user < program_.code.size(); ++user) {
      if (std::ranges::count(program_.code[user].args, value) > 0) users.push_back(user);
    }
    return users;
  }

  /// If `user` applies `op` to the value, its other operand.
  const Instruction* partner(int user, ScalarOp op) const {
    const Instruction& instruction = program_.code[user];
    if (instruction.op != op) return nullptr;
    return &program_.code[instruction.args[instruction.args[0] == value_ ? 1 : 0]];
  }

  static std::optional<f32> number_of(const Instruction* instruction) {
    if (!instruction || instruction->kind != Kind::Constant) return std::nullopt;
    return static_cast<f32>(instruction->constant.to_doubles()[0]);
  }

  bool take_addition(Epilogue& stages) {
    const std::vector<int> users = users_of(value_);
    const Instruction* other = users.size() == 1 ? partner(users[0], ScalarOp::Add) : nullptr;
    const std::optional<Strided> matrix = other ? matrix_of(*other) : std::nullopt;
    if (!matrix) return false;
    std::optional<Strided>& stage = matrix->strides[0] == 0 && !stages.bias_ ? stages.bias_ : stages.addend_;
    if (stage) return false;
    stage = matrix;
    value_ = users[0];
    return true;
  }

  /// select(less(x, 0), x * slope, x)
  void take_slopes(Epilogue& stages) {
    const std::vector<int> users = users_of(value_);
    if (users.size() != 3 || program_.code[users[2]].op != ScalarOp::Select) return;
    const std::vector<int>& args = program_.code[users[2]].args;
    const auto feeds_only_select = [&](int value) {
      return (value == users[0] || value == users[1]) && users_of(value).size() == 1;
    };
    if (args[2] != value_ || !feeds_only_select(args[0]) || !feeds_only_select(args[1])) return;
    const Instruction* slope = partner(args[1], ScalarOp::Mul);
    if (!slope || number_of(partner(args[0], ScalarOp::Less)) != 0 ||
        program_.code[args[0]].args[0] != value_)
      return;

    if (const std::optional<Strided> matrix = matrix_of(*slope); matrix && matrix->strides[0] == 0) {
      stages.slopes_ = matrix;
    } else if (const std::optional<f32> number = number_of(slope); number && stages.columns_.is_static()) {
      stages.same_slopes_.assign(stages.columns_.value(), *number);
    } else {
      return;
    }
    value_ = users[2];
  }

  void take_limit(ScalarOp op, f32& limit) {
    const std::vector<int> users = users_of(value_);
    const std::optional<f32> number = users.size() == 1 ? number_of(partner(users[0], op)) : std::nullopt;
    if (!number || std::isnan(*number)) return;
    limit = *number;
    value_ = users[0];
  }

  const Program& program_;
  const MatrixAxes& axes_;
  int value_;
};

Epilogue::Epilogue(const Program& program, const MatrixAxes& axes, const Bindings& typical)
    : rows_(1), columns_(program.shape[axes.columns[0]]) {
  for (const i64 axis : axes.rows) rows_ *= program.shape[axis];
  StagePeeler peeler(program, axes);
  const Program rest = peeler.peel(*this);
  if (std::ranges::count(rest.code, Kind::Store, &Instruction::kind) == 1)
    destination_ = peeler.matrix_of(rest.code.back());
  const bool only_stores = destination_ && rest.code.size() == 2 && rest.code[0].kind == Kind::Anchor;
  if (!only_stores) rest_.emplace(rest, axes, typical);
}

BoundEpilogue::BoundEpilogue(const Epilogue& epilogue, const Bindings& sizes)
    : epilogue_(&epilogue),
      rows_(epilogue.rows_.evaluate(sizes)),
      columns_(epilogue.columns_.evaluate(sizes)) {
  const auto bound = [&](const std::optional<Strided>& matrix) {
    return matrix ? Array(*matrix, sizes) : Array();
  };
  bias_ = bound(epilogue.bias_);
  addend_ = bound(epilogue.addend_);
  slopes_ = bound(epilogue.slopes_);
  destination_ = bound(epilogue.destination_);
  if (epilogue.rest_) rest_.emplace(*epilogue.rest_, sizes);
}

double BoundEpilogue::cycles() const {
  return static_cast<double>(rows_ * columns_) / 8 + (rest_ ? rest_->cycles() : 0);
}

TileWriter::TileWriter(const BoundEpilogue& epilogue, const Call& call)
    : whole_(epilogue.epilogue_->limits_) {
  const auto address = [&](const Array& matrix) { return matrix.buffer < 0 ? nullptr : matrix.floats(call); };
  const auto pitch = [](const Array& matrix) { return matrix.buffer < 0 ? 0 : matrix.strides[0]; };
  const std::vector<f32>& same_slopes = epilogue.epilogue_->same_slopes_;
  whole_.data = address(epilogue.destination_);
  whole_.pitch = pitch(epilogue.destination_);
  whole_.bias = address(epilogue.bias_);
  whole_.addend = address(epilogue.addend_);
  whole_.addend_pitch = pitch(epilogue.addend_);
  whole_.slopes = same_slopes.empty() ? address(epilogue.slopes_) : same_slopes.data();
  if (epilogue.rest_) rest_.emplace(*epilogue.rest_, call);
}

simd::Output TileWriter::output(Range rows, Range columns, f32* tile) const {
  // The rest can work in place, and then the kernel's arithmetic hides the misses of the first writes. But
  // the executor would copy rows that have gaps between them.
  const bool direct = whole_.data && (!rest_ || whole_.pitch == columns.size());
  simd::Output part = whole_.from(rows.begin, columns.begin);
  if (!direct) {
    part.data = tile;
    part.pitch = columns.size();
  }
  return part;
}

void TileWriter::finish(Range rows, Range columns, const simd::Output& output) {
  if (rest_) rest_->run(rows, columns, output.data, output.pitch);
}

}  // namespace kiln::cpu
