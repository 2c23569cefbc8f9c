// Running totals of any type. Floats are summed in f64, since a long f32 total loses its small terms.
#include <algorithm>
#include <cstring>

#include "backends/cpu/executor/executor.h"
#include "backends/cpu/simd/rows.h"
#include "backends/cpu/tactics/rows.h"
#include "base/dispatch.h"
#include "ir/ops.h"
#include "ir/scalar_math.h"

namespace kiln::cpu {
namespace {

/// With so many neighbours in memory that scan separately, vectors are filled from them.
constexpr i64 kLeastColumns = 32;
constexpr i64 kMostColumns = 1024;
constexpr i64 kTileElements = 4096;

bool sums_floats(const Node& node) {
  return combiner_of(node) == ScalarOp::Add && compute_type(node.types[0].dtype) == DType::F32;
}

template <class T, class Total, Total kCombine(Total, Total)>
void scan_rows(void* results, const void* values, i64 rows, i64 length, i64 /*result_length*/) {
  T* out = static_cast<T*>(results);
  for (const T* row = static_cast<const T*>(values); rows > 0; --rows, row += length, out += length) {
    Total total = out[0] = row[0];
    for (i64 i = 1; i < length; ++i) out[i] = static_cast<T>(total = kCombine(total, row[i]));
  }
}

RowOp scan_op(const Node& node) {
  const auto scan = dispatch_native(compute_type(node.types[0].dtype), [&]<class T>(T) {
    switch (combiner_of(node)) {
      case ScalarOp::Add: return &scan_rows<T, T, math::add<T>>;
      case ScalarOp::Mul: return &scan_rows<T, T, math::mul<T>>;
      case ScalarOp::Min: return &scan_rows<T, T, math::min<T>>;
      default: return &scan_rows<T, T, math::max<T>>;
    }
  });
  return {{node.attrs.integer("axis")}, 3, sums_floats(node) ? scan_rows<f32, f64, math::add<f64>> : scan};
}

/// The axes that are faster in memory than the scanned one are the columns.
MatrixAxes axes_around(const Region& region, const Bindings& typical) {
  const Extents order = region.operands[0].memory_order(typical);
  const auto end_of_rows = std::ranges::find(order, region.anchor->attrs.integer("axis")) + 1;
  return {{order.begin(), end_of_rows}, {end_of_rows, order.end()}};
}

class ColumnScanKernel : public HostKernel {
 public:
  ColumnScanKernel(const Region& region, const Bindings& typical)
      : length_(region.anchor->result().dim(region.anchor->attrs.integer("axis"))),
        dtype_(compute_type(region.anchor->types[0].dtype)),
        step_(sums_floats(*region.anchor) ? nullptr : scalar_loop(combiner_of(*region.anchor), dtype_)),
        operand_(region.operands[0], axes_around(region, typical), typical),
        epilogue_(region.epilogue, axes_around(region, typical), typical) {}

  Task bind(const Bindings& sizes) const override {
    return [this, length = length_.evaluate(sizes), operand = BoundProgram(operand_, sizes),
            epilogue = BoundProgram(epilogue_, sizes)](const Call& call) {
      if (length == 0) return;
      const i64 strips = ceil_div(operand.columns(), kMostColumns);
      parallel_for(operand.rows() / length * strips, operand.cycles() + epilogue.cycles(), [&](Range jobs) {
        Executor reader(operand, call);
        Executor writer(epilogue, call);
        for (i64 job = jobs.begin; job < jobs.end; ++job) {
          scan(reader, writer, Range{0, length} + job / strips * length,
               share(operand.columns(), strips, job % strips));
        }
      });
    };
  }

 private:
  void scan(Executor& reader, Executor& writer, Range rows, Range columns) const {
    const i64 count = columns.size();
    const i64 row_bytes = count * static_cast<i64>(bytes_of(dtype_));
    const Scratch tile(kTileElements * sizeof(f64));
    const Scratch totals(count * sizeof(f64));
    std::memset(totals.data(), 0, count * sizeof(f64));
    for_each_piece(rows, kTileElements / count, [&](Range piece) {
      const std::byte* values = reader.read(piece, columns, tile.data());
      std::byte* const place = writer.place_for(piece, columns, tile.data());
      for (i64 r = 0; r < piece.size(); ++r) {
        const std::byte* in = values + r * row_bytes;
        std::byte* out = place + r * row_bytes;
        if (!step_) {
          simd::add_to_totals(reinterpret_cast<f32*>(out), reinterpret_cast<const f32*>(in),
                              reinterpret_cast<f64*>(totals.data()), count);
          continue;
        }
        if (piece.begin + r == rows.begin) {
          std::memcpy(totals.data(), in, row_bytes);
        } else {
          step_(totals.data(), totals.data(), in, nullptr, count);
        }
        std::memcpy(out, totals.data(), row_bytes);
      }
      if (place == tile.data()) writer.run(piece, columns, place, count);
    });
  }

  Dim length_;
  DType dtype_;
  MapLoop step_;  ///< null for sums of floats
  CompiledProgram operand_, epilogue_;
};

Choice choose(const Region& region, const Bindings& typical) {
  i64 columns = 1;
  for (const i64 axis : axes_around(region, typical).columns)
    columns *= region.operands[0].shape[axis].evaluate(typical);
  return columns >= kLeastColumns ? choice_of<ColumnScanKernel>("scan columns")
                                  : row_choice<scan_op>("scan rows");
}

}  // namespace

const Tactic kScanTactic{.choose = choose};

}  // namespace kiln::cpu
