// Regions that are only a program.
#include "backends/cpu/tactics/map.h"

#include "backends/cpu/executor/executor.h"
#include "ir/builder.h"

namespace kiln::cpu {
namespace {

/// The epilogue, after the operand of a kSeparate if there is one.
Program whole_program(const Region& region) {
  if (!region.anchor) return region.epilogue;
  Program program = Program::over(region.epilogue.shape);
  const int value = append(program, region.operands[0]);
  append(program, region.epilogue);
  for (Instruction& anchor : program.code) {
    if (anchor.kind != Instruction::Kind::Anchor) continue;
    anchor = {.kind = Instruction::Kind::Scalar,
              .dtype = anchor.dtype,
              .op = ScalarOp::Cast,
              .args = {value},
              .narrowed = true};
  }
  return program;
}

class MapKernel : public HostKernel {
 public:
  MapKernel(const Region& region, const Bindings& typical)
      : program_(whole_program(region), {region.epilogue.memory_order(typical)}, typical) {}

  Task bind(const Bindings& sizes) const override {
    return [program = BoundProgram(program_, sizes)](const Call& call) { program.run(call); };
  }

 private:
  CompiledProgram program_;
};

class WidenKernel : public HostKernel {
 public:
  WidenKernel(const Region& region, const Bindings& typical)
      : operand_(region.operands[0], {axis_range(0, region.anchor->result().rank())}, typical),
        result_(region.results[0]) {}

  Task bind(const Bindings& sizes) const override {
    return [operand = BoundProgram(operand_, sizes), result = Array(result_, sizes)](const Call& call) {
      operand.run(call, result.floats(call));
    };
  }

 private:
  CompiledProgram operand_;
  Strided result_;
};

std::vector<Type> infer_widen(const Node& node) { return {{DType::F32, node.inputs.at(0).shape()}}; }
std::vector<Value> define_widen(Builder& b, const Node& node) { return {b.cast(node.inputs[0], DType::F32)}; }

std::vector<Type> infer_separate(const Node& node) { return {node.inputs.at(0).type()}; }
std::vector<Value> define_separate(Builder& /*b*/, const Node& node) { return node.inputs; }

const OpRegistration kOwnOps{&kWiden, &kSeparate};

}  // namespace

constinit const OpDef kWiden{"cpu_widen", OpClass::Named, infer_widen, define_widen};
constinit const OpDef kSeparate{"cpu_separate", OpClass::Named, infer_separate, define_separate};

int append(Program& program, const Program& other) {
  const int first = static_cast<int>(program.code.size());
  for (const Instruction& instruction : other.code) {
    for (int& arg : program.code.emplace_back(instruction).args) arg += first;
  }
  return first + other.result;
}

const Tactic kMapTactic{.choose = [](const Region&, const Bindings&) { return choice_of<MapKernel>("map"); }};

const Tactic kWidenTactic{
    .need = [](const Node& node, int) { return any_array(node.inputs[0]); },
    .choose = [](const Region&, const Bindings&) { return choice_of<WidenKernel>("widen"); },
    .takes_epilogue = false,
};

}  // namespace kiln::cpu
