// Ops that need a whole row at once: softmax, normalize, scan and argsort.
#include "backends/cpu/simd/rows.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/executor/executor.h"
#include "backends/cpu/tactics/sort.h"
#include "backends/cpu/tactics/tactic.h"
#include "base/dispatch.h"
#include "ir/builder.h"
#include "ir/scalar_math.h"

namespace kiln::cpu {
namespace {

constexpr i64 kTileElements = 4096;
/// Rows that interleave in memory are read together, so that whole cache lines are used.
constexpr i64 kInterleavedRows = 16;
/// Shorter rows leave most of a vector empty. Reductions work across rows instead.
constexpr i64 kShortestRow = 8;
/// Longer rows leave the cache, and are too few to share among threads. Reductions do better there.
constexpr i64 kLongestNormalizedRow = 16384;

struct RowOp {
  Extents axes;
  double cycles_per_element;
  /// Replaces dense rows by their results. There is room for those where they are wider.
  std::function<void(void* values, i64 rows, i64 length)> apply;
};

template <class T, T kCombine(T, T)>
void scan_rows(void* values, i64 rows, i64 length) {
  for (T* row = static_cast<T*>(values); rows > 0; --rows, row += length) {
    for (i64 i = 1; i < length; ++i) row[i] = kCombine(row[i - 1], row[i]);
  }
}

/// A running f32 total would soon lose its small terms.
void sum_float_rows(void* values, i64 rows, i64 length) {
  for (f32* row = static_cast<f32*>(values); rows > 0; --rows, row += length) {
    f64 total = row[0];
    for (i64 i = 1; i < length; ++i) row[i] = static_cast<f32>(total += row[i]);
  }
}

RowOp scan_op(const Node& node) {
  const auto scan = dispatch_native(compute_type(node.types[0].dtype), [&]<class T>(T) {
    switch (combiner_of(node)) {
      case ScalarOp::Add: return std::is_same_v<T, f32> ? sum_float_rows : scan_rows<T, math::add<T>>;
      case ScalarOp::Mul: return &scan_rows<T, math::mul<T>>;
      case ScalarOp::Min: return &scan_rows<T, math::min<T>>;
      default: return &scan_rows<T, math::max<T>>;
    }
  });
  return {{node.attrs.integer("axis")}, 3, scan};
}

RowOp argsort_op(const Node& node) {
  const DType dtype = compute_type(node.inputs[0].dtype());
  return {{node.attrs.integer("axis")},
          20,
          [dtype, descending = node.attrs.flag("descending")](void* values, i64 rows, i64 length) {
            // The last row comes first, since positions take more room than values.
            for (i64 r = rows - 1; r >= 0; --r) {
              sort_positions(static_cast<i64*>(values) + r * length, length,
                             static_cast<std::byte*>(values) + r * length * bytes_of(dtype), dtype, length,
                             descending);
            }
          }};
}

RowOp softmax_op(const Node& node) {
  return {{node.attrs.integer("axis")}, 1, [](void* values, i64 rows, i64 length) {
            simd::softmax(static_cast<f32*>(values), length, rows, length);
          }};
}

RowOp normalize_op(const Node& node) {
  const auto epsilon = static_cast<f32>(node.attrs.real("epsilon"));
  return {node.attrs.integers("axes"), 0.3,
          [epsilon, center = node.attrs.flag("center")](void* values, i64 rows, i64 length) {
            simd::normalize(static_cast<f32*>(values), rows, length, epsilon, center);
          }};
}

template <RowOp kDescribe(const Node&)>
class RowKernel : public HostKernel {
 public:
  RowKernel(const Region& region, const Bindings& typical)
      : op_(kDescribe(*region.anchor)),
        axes_(row_axes(region.operands[0], op_.axes, typical)),
        operand_(region.operands[0], axes_.matrix, typical),
        epilogue_(region.epilogue, axes_.matrix, typical),
        bytes_(bytes_of(compute_type(region.anchor->types[0].dtype))) {}

  Task bind(const Bindings& sizes) const override {
    return [this, operand = BoundProgram(operand_, sizes),
            epilogue = BoundProgram(epilogue_, sizes)](const Call& call) {
      const i64 length = operand.columns();
      if (length == 0) return;
      const i64 together = std::min(
          std::max(kTileElements / length, axes_.interleaved ? kInterleavedRows : 1), operand.rows());
      const double own_cycles = op_.cycles_per_element * static_cast<double>(operand.rows() * length);
      parallel_for(operand.rows(), operand.cycles() + own_cycles + epilogue.cycles(), [&](Range rows) {
        Executor reader(operand, call);
        Executor writer(epilogue, call);
        const Scratch tile(together * length * bytes_);
        for_each_piece(rows, together, [&](Range piece) {
          reader.run(piece, {0, length}, tile.data(), length);
          op_.apply(tile.data(), piece.size(), length);
          writer.run(piece, {0, length}, tile.data(), length);
        });
      });
    };
  }

 private:
  struct Axes {
    MatrixAxes matrix;
    bool interleaved = false;
  };

  static Axes row_axes(const Program& operand, const Extents& along, const Bindings& typical) {
    Axes axes;
    for (const i64 axis : operand.memory_order(typical)) {
      const bool in_row = std::ranges::count(along, axis) > 0;
      (in_row ? axes.matrix.columns : axes.matrix.rows).push_back(axis);
      if (operand.shape[axis].evaluate(typical) > 1) axes.interleaved = !in_row;
    }
    return axes;
  }

  RowOp op_;
  Axes axes_;
  CompiledProgram operand_, epilogue_;
  std::size_t bytes_;
};

bool takes_softmax(const Node& node) {
  return computes_in_f32(node) && node.inputs[0].dim(node.attrs.integer("axis")).bounds().high >= kShortestRow;
}

bool takes_normalize(const Node& node) {
  Dim length = 1;
  for (const i64 axis : node.attrs.integers("axes")) length *= node.inputs[0].dim(axis);
  return computes_in_f32(node) && length.bounds().high >= kShortestRow && length.bounds().high <= kLongestNormalizedRow;
}

}  // namespace

const Tactic kScanTactic{
    .choose = [](const Region&, const Bindings&) { return choice_of<RowKernel<scan_op>>("scan"); }};

const Tactic kArgsortTactic{
    .choose = [](const Region&, const Bindings&) { return choice_of<RowKernel<argsort_op>>("argsort"); }};

const Tactic kSoftmaxTactic{.takes = takes_softmax, .choose = [](const Region&, const Bindings&) {
                              return choice_of<RowKernel<softmax_op>>("softmax");
                            }};

const Tactic kNormalizeTactic{.takes = takes_normalize, .choose = [](const Region&, const Bindings&) {
                                return choice_of<RowKernel<normalize_op>>("normalize");
                              }};

}  // namespace kiln::cpu
