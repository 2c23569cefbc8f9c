#include "backends/cpu/tactics/rows.h"

#include <algorithm>

#include "backends/cpu/executor/executor.h"
#include "base/dispatch.h"

namespace kiln::cpu {
namespace {

constexpr i64 kTileElements = 4096;
/// Rows that interleave in memory are read together, so that whole cache lines are used.
constexpr i64 kInterleavedRows = 16;

struct RowAxes {
  MatrixAxes matrix;
  bool interleaved = false;

  RowAxes(const Program& operand, const Extents& along, const Bindings& typical) {
    for (const i64 axis : operand.memory_order(typical)) {
      const bool in_row = std::ranges::count(along, axis) > 0;
      (in_row ? matrix.columns : matrix.rows).push_back(axis);
      if (operand.shape[axis].evaluate(typical) > 1) interleaved = !in_row;
    }
  }
};

class RowKernel : public HostKernel {
 public:
  RowKernel(RowOp op, const Region& region, const Bindings& typical)
      : op_(std::move(op)),
        axes_(region.operands[0], op_.axes, typical),
        operand_(region.operands[0], axes_.matrix, typical),
        epilogue_(region.epilogue, axes_.matrix, typical),
        value_bytes_(bytes_of(compute_type(region.anchor->inputs[0].dtype()))),
        result_bytes_(bytes_of(compute_type(region.anchor->types[0].dtype))) {}

  Task bind(const Bindings& sizes) const override {
    return [this, operand = BoundProgram(operand_, sizes),
            epilogue = BoundProgram(epilogue_, sizes)](const Call& call) {
      const i64 length = operand.columns();
      const i64 result_length = epilogue.columns();
      if (length == 0 || result_length == 0) return;
      const i64 together = std::min(
          std::max(kTileElements / length, axes_.interleaved ? kInterleavedRows : 1), operand.rows());
      const double own_cycles = op_.cycles_per_element * static_cast<double>(operand.rows() * length);
      parallel_for(operand.rows(), operand.cycles() + own_cycles + epilogue.cycles(), [&](Range rows) {
        Executor reader(operand, call);
        Executor writer(epilogue, call);
        const Scratch values(together * length * value_bytes_);
        const Scratch results(together * result_length * result_bytes_);
        for_each_piece(rows, together, [&](Range piece) {
          std::byte* const place = writer.place_for(piece, {0, result_length}, results.data());
          op_.apply(place, reader.read(piece, {0, length}, values.data()), piece.size(), length,
                    result_length);
          if (place == results.data()) writer.run(piece, {0, result_length}, place, result_length);
        });
      });
    };
  }

 private:
  RowOp op_;
  RowAxes axes_;
  CompiledProgram operand_, epilogue_;
  std::size_t value_bytes_, result_bytes_;
};

}  // namespace

KernelPtr row_kernel(RowOp op, const Region& region, const Bindings& typical) {
  return std::make_shared<RowKernel>(std::move(op), region, typical);
}

}  // namespace kiln::cpu
