// Regions that are only a program.
#include "backends/cpu/tactics/map.h"

#include <cstring>

#include "backends/cpu/executor/executor.h"
#include "backends/cpu/tactics/rows.h"
#include "base/dispatch.h"
#include "ir/builder.h"

namespace kiln::cpu {
namespace {

class MapKernel : public HostKernel {
 public:
  MapKernel(const Region& region, const Bindings& typical)
      : program_(region.epilogue, {region.epilogue.memory_order(typical)}, typical) {}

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

KernelPtr load_separate(const Region& region, const Bindings& typical) {
  const std::size_t bytes = bytes_of(compute_type(region.anchor->types[0].dtype));
  const auto copy = [bytes](void* results, const void* values, i64 rows, i64 length, i64 /*result_length*/) {
    std::memcpy(results, values, rows * length * bytes);
  };
  return row_kernel({{region.operands[0].memory_order(typical).back()}, 0, copy}, region, typical);
}

const OpRegistration kOwnOps{&kWiden, &kSeparate};

}  // namespace

constinit const OpDef kWiden{"cpu_widen", OpClass::Named, infer_widen, define_widen};
constinit const OpDef kSeparate{"cpu_separate", OpClass::Named, infer_separate, define_separate};

const Tactic kSeparateTactic{
    .choose = [](const Region&, const Bindings&) { return Choice{"separate", load_separate}; }};

const Tactic kMapTactic{.choose = [](const Region&, const Bindings&) { return choice_of<MapKernel>("map"); }};

const Tactic kWidenTactic{
    .need = [](const Node& node, int) { return any_array(node.inputs[0]); },
    .choose = [](const Region&, const Bindings&) { return choice_of<WidenKernel>("widen"); },
    .takes_epilogue = false,
};

}  // namespace kiln::cpu
