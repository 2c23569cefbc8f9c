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

/// Whether updates that differ along that axis of theirs never meet, since it is one of their indices.
bool keeps_apart(const Region& region, i64 axis) {
  const Shape& extents = region.operands[0].shape;
  for (int target = 0; target < extents.size(); ++target) {
    const Program& index = region.operands[target + 2];
    const Instruction& result = index.code[index.result];
    if (result.kind == Kind::Index && result.expression == index.index[axis] &&
        proves_less_equal(index.shape[axis], extents[target]))
      return true;
  }
  return false;
}

/// Which updates threads may share out. Those that can meet at an element stay on one thread, in order.
enum class Sharing : u8 { None, FirstAxis, LastAxis };

Sharing sharing_of(const Region& region, const Bindings& typical) {
  constexpr i64 kLeastColumns = 256;
  const Extents shape = evaluate(region.operands[1].shape, typical);
  if (shape.empty()) return Sharing::None;
  if (shape[0] > 1 && keeps_apart(region, 0)) return Sharing::FirstAxis;
  return shape.back() >= kLeastColumns && keeps_apart(region, std::ssize(shape) - 1) ? Sharing::LastAxis
                                                                                     : Sharing::None;
}

MatrixAxes axes_for(Sharing sharing, const Program& updates) {
  const auto rank = std::ssize(updates.shape);
  const i64 cut = sharing == Sharing::None ? rank : sharing == Sharing::FirstAxis ? 1 : rank - 1;
  return {axis_range(0, cut), axis_range(cut, rank)};
}

class ScatterKernel : public HostKernel {
 public:
  ScatterKernel(const Region& region, const Bindings& typical)
      : sharing_(sharing_of(region, typical)),
        copy_(copying_program(region), axes_for(Sharing::None, region.operands[0]), typical),
        update_(updating_program(region), axes_for(sharing_, region.operands[1]), typical,
                /*keep_order=*/true) {}

  Task bind(const Bindings& sizes) const override {
    return
        [this, copy = BoundProgram(copy_, sizes), update = BoundProgram(update_, sizes)](const Call& call) {
          copy.run(call);
          if (sharing_ == Sharing::FirstAxis) return update.run(call);
          parallel_for(update.columns(), update.cycles(), [&](Range columns) {
            Executor(update, call).run({0, update.rows()}, columns, nullptr, 1);
          });
        };
  }

 private:
  Sharing sharing_;
  CompiledProgram copy_, update_;
};

}  // namespace

const Tactic kScatterTactic{
    .choose = [](const Region&, const Bindings&) { return choice_of<ScatterKernel>("scatter"); },
    .takes_epilogue = false,
};

}  // namespace kiln::cpu
