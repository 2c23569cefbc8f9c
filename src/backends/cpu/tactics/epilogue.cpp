#include "backends/cpu/tactics/epilogue.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/tactics/epilogue_walk.h"

namespace kiln::cpu {

using Kind = Instruction::Kind;

/// Follows a program from its anchor, for as long as it meets the stages of a simd::Output in their order.
class StagePeeler : EpilogueWalk {
 public:
  using EpilogueWalk::EpilogueWalk;

  /// Gives what remains, with the last stage's value as its anchor.
  Program peel(Epilogue& stages) {
    if (value_ == program_.code.size()) return program_;
    while (take_addition(stages)) {
    }
    take_slopes(stages);
    take_limit(ScalarOp::Max, stages.limits_.low);
    take_limit(ScalarOp::Min, stages.limits_.high);
    return rest();
  }

  std::optional<Strided> matrix_of(const Instruction& access) const {
    return access.dtype == DType::F32 ? rows_of(access) : std::nullopt;
  }

 private:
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

  void take_slopes(Epilogue& stages) {
    const std::optional<Slopes> found = slopes();
    if (!found) return;
    const Instruction* slope = found->slope;
    if (const std::optional<Strided> matrix = matrix_of(*slope); matrix && matrix->strides[0] == 0) {
      stages.slopes_ = matrix;
    } else if (const std::optional<f32> number = number_of(slope); number && stages.columns_.is_static()) {
      stages.same_slopes_.assign(stages.columns_.value(), *number);
    } else {
      return;
    }
    value_ = found->select;
  }

  void take_limit(ScalarOp op, f32& limit) {
    const std::vector<int> users = users_of(value_);
    const std::optional<f32> number = users.size() == 1 ? number_of(partner(users[0], op)) : std::nullopt;
    if (!number || std::isnan(*number)) return;
    limit = *number;
    value_ = users[0];
  }
};

bool only_stores(const Program& epilogue) {
  return epilogue.code.size() == 2 && epilogue.code[0].kind == Kind::Anchor;
}

Epilogue::Epilogue(const Program& program, const MatrixAxes& axes, const Bindings& typical)
    : rows_(1), columns_(program.shape[axes.columns[0]]) {
  for (const i64 axis : axes.rows) rows_ *= program.shape[axis];
  StagePeeler peeler(program, axes);
  const Program rest = peeler.peel(*this);
  if (std::ranges::count(rest.code, Kind::Store, &Instruction::kind) == 1)
    destination_ = peeler.matrix_of(rest.code.back());
  if (!destination_ || !only_stores(rest)) rest_.emplace(rest, axes, typical);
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
