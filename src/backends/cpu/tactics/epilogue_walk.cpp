#include "backends/cpu/tactics/epilogue_walk.h"

#include <algorithm>

namespace kiln::cpu {

using Kind = Instruction::Kind;

EpilogueWalk::EpilogueWalk(const Program& program, const MatrixAxes& axes)
    : program_(program),
      axes_(axes),
      value_(static_cast<int>(std::ranges::find(program.code, Kind::Anchor, &Instruction::kind) -
                              program.code.begin())) {}

std::optional<Strided> EpilogueWalk::rows_of(const Instruction& access) const {
  std::optional<Strided> array = access.buffer >= 0 ? program_.strided(access) : std::nullopt;
  if (!array) return std::nullopt;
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

std::vector<int> EpilogueWalk::users_of(int value) const {
  std::vector<int> users;
  for (int user = 0; user < program_.code.size(); ++user) {
    if (std::ranges::count(program_.code[user].args, value) > 0) users.push_back(user);
  }
  return users;
}

const Instruction* EpilogueWalk::partner(int user, ScalarOp op) const {
  const Instruction& instruction = program_.code[user];
  if (instruction.op != op) return nullptr;
  return &program_.code[instruction.args[instruction.args[0] == value_ ? 1 : 0]];
}

std::optional<f32> EpilogueWalk::number_of(const Instruction* instruction) {
  if (!instruction || instruction->kind != Kind::Constant) return std::nullopt;
  return static_cast<f32>(instruction->constant.to_doubles()[0]);
}

std::optional<EpilogueWalk::Slopes> EpilogueWalk::slopes() const {
  const std::vector<int> users = users_of(value_);
  if (users.size() != 3 || program_.code[users[2]].op != ScalarOp::Select) return std::nullopt;
  const std::vector<int>& args = program_.code[users[2]].args;
  const auto feeds_only_select = [&](int value) {
    return (value == users[0] || value == users[1]) && users_of(value).size() == 1;
  };
  if (args[2] != value_ || !feeds_only_select(args[0]) || !feeds_only_select(args[1])) return std::nullopt;
  const Instruction* slope = partner(args[1], ScalarOp::Mul);
  if (!slope || number_of(partner(args[0], ScalarOp::Less)) != 0 || program_.code[args[0]].args[0] != value_)
    return std::nullopt;
  return Slopes{slope, users[2]};
}

Program EpilogueWalk::rest() const {
  Program rest = program_;
  rest.code[value_] = {.kind = Kind::Anchor, .dtype = program_.code[value_].dtype};
  return rest.pruned();
}

}  // namespace kiln::cpu
