// A scatter is two programs: one copies the data, and one stores each update where its indices say.
#include "backends/cpu/executor/executor.h"
#include "backends/cpu/tactics/map.h"
#include "ir/builder.h"

namespace kiln::cpu {
namespace {

using Kind = Instruction::Kind;

Instruction store_in(const Region& region, int value) {
  return {.kind = Kind::Store,
          .dtype = region.anchor->types[0].dtype,
          .args = {value},
          .expression = region.results[0].offset,
          .buffer = region.results[0].buffer};
}

Program copying_program(const Region& region) {
  Program program = Program::over(region.operands[0].shape);
  Instruction store = store_in(region, append(program, region.operands[0]));
  for (int axis = 0; axis < program.index.size(); ++axis) {
    store.expression += program.index[axis] * region.results[0].strides[axis];
  }
  program.code.push_back(store);
  return program;
}

Program updating_program(const Region& region) {
  const Shape& extents = region.operands[0].shape;
  Program program = Program::over(region.operands[1].shape);
  Instruction store = store_in(region, append(program, region.operands[1]));
  store.op = combiner_of(*region.anchor);
  for (int axis = 0; axis < extents.size(); ++axis) {
    const int index = append(program, region.operands[axis + 2]);
    Dim position = program.code[index].expression;
    if (program.code[index].kind != Kind::Index || !proves_less_equal(0, position) ||
        !proves_less_equal(position + 1, extents[axis])) {
      position = Dim::symbol(fmt::format("#to{}", axis));
      program.code.push_back({.kind = Kind::Lookup,
                              .dtype = DType::I64,
                              .args = {index},
                              .expression = extents[axis],
                              .symbol = position});
      store.conditions.push_back(extents[axis] - 1);  // clamping cannot bring an index inside an empty axis
    }
    store.expression += position * region.results[0].strides[axis];
  }
  program.code.push_back(store);
  return program;
}

MatrixAxes row_major(const Program& program) { return {axis_range(0, std::ssize(program.shape))}; }

class ScatterKernel : public HostKernel {
 public:
  ScatterKernel(const Region& region, const Bindings& typical)
      : copy_(copying_program(region), row_major(region.operands[0]), typical),
        update_(updating_program(region), row_major(region.operands[1]), typical, /*keep_order=*/true) {}

  Task bind(const Bindings& sizes) const override {
    return [copy = BoundProgram(copy_, sizes), update = BoundProgram(update_, sizes)](const Call& call) {
      copy.run(call);
      // One thread, since updates may meet at an element.
      Executor(update, call).run({0, update.rows()}, {0, 1}, nullptr, 1);
    };
  }

 private:
  CompiledProgram copy_, update_;
};

}  // namespace

const Tactic kScatterTactic{
    .choose = [](const Region&, const Bindings&) { return choice_of<ScatterKernel>("scatter"); },
    .takes_epilogue = false,
};

}  // namespace kiln::cpu
