// Reductions of any type along any axes. Values are combined pairwise, in an order that the sizes alone
// decide.
#include <algorithm>
#include <bit>
#include <cstring>

#include "backends/cpu/executor/executor.h"
#include "backends/cpu/simd/copy.h"
#include "backends/cpu/tactics/tactic.h"
#include "base/dispatch.h"
#include "ir/ops.h"

namespace kiln::cpu {
namespace {

constexpr i64 kTileElements = 4096;
constexpr i64 kMostResultsTogether = 1024;
/// A reduction with few results is cut into about this many jobs, so that threads can share it.
constexpr i64 kEnoughJobs = 32;
constexpr i64 kLeastTilesInJob = 8;

struct ReducedAxes {
  Extents kept, reduced;
  /// Whether neighbours in memory are reduced together, so that a tile has a row for each result. Otherwise
  /// it has a column for each.
  bool along_rows = false;

  ReducedAxes(const Region& region, const Bindings& typical) {
    const Extents axes = region.anchor->attrs.integers("axes");
    const Program& operand = region.operands[0];
    for (const i64 axis : operand.memory_order(typical)) {
      const bool is_reduced = std::ranges::count(axes, axis) > 0;
      (is_reduced ? reduced : kept).push_back(axis);
      if (operand.shape[axis].evaluate(typical) > 1) along_rows = is_reduced;
    }
    // Rows that leave most of a vector empty are better turned into columns.
    constexpr i64 kShortestRow = 8;
    Dim length = 1;
    for (const i64 axis : reduced) length *= operand.shape[axis];
    if (length.bounds().high < kShortestRow) along_rows = false;
  }

  MatrixAxes matrix() const { return along_rows ? MatrixAxes{kept, reduced} : MatrixAxes{reduced, kept}; }
};

struct Combiner {
  MapLoop combine;
  FoldLoop fold;
  Tensor identity;
  int bytes;

  Combiner(ScalarOp op, DType dtype)
      : combine(scalar_loop(op, dtype)),
        fold(fold_loop(op, dtype)),
        identity(identity_of(op, dtype)),
        bytes(static_cast<int>(bytes_of(dtype))) {}

  /// Gives the total of each column. `room` takes half of the rows, and may be the values themselves.
  const std::byte* fold_columns(const std::byte* values, i64 rows, i64 columns, std::byte* room) const {
    const i64 row_bytes = columns * bytes;
    for (; rows > 1; rows -= rows / 2, values = room) {
      const i64 pairs = rows / 2;
      combine(room, values, values + (rows - pairs) * row_bytes, nullptr, pairs * columns);
      if (rows % 2 != 0 && values != room)
        std::memcpy(room + pairs * row_bytes, values + pairs * row_bytes, row_bytes);
    }
    return values;
  }
};

class Reduction {
 public:
  Reduction(const Combiner& combiner, bool along_rows, BoundProgram operand, BoundProgram epilogue)
      : combiner_(combiner),
        along_rows_(along_rows),
        operand_(std::move(operand)),
        epilogue_(std::move(epilogue)) {
    results_ = along_rows ? operand_.rows() : operand_.columns();
    length_ = along_rows ? operand_.columns() : operand_.rows();
    const i64 fitting = along_rows ? kTileElements / std::max<i64>(length_, 1) : kMostResultsTogether;
    group_ = std::max<i64>(std::min(results_, fitting), 1);
    tile_length_ = kTileElements / group_;
    groups_ = ceil_div(results_, group_);
    tiles_ = ceil_div(length_, tile_length_);
    parts_ = std::max<i64>(std::min(kEnoughJobs / std::max<i64>(groups_, 1), tiles_ / kLeastTilesInJob), 1);
  }

  void operator()(const Call& call) const {
    const i64 bytes = combiner_.bytes;
    const Scratch partials(parts_ > 1 ? parts_ * results_ * bytes : 0);
    parallel_for(groups_ * parts_, operand_.cycles() + epilogue_.cycles(), [&](Range jobs) {
      Executor operand(operand_, call);
      Executor epilogue(epilogue_, call);
      const Scratch tile(kTileElements * bytes);
      const Scratch totals((std::bit_width(u64(tiles_)) + 1) * group_ * bytes);
      for (i64 job = jobs.begin; job < jobs.end; ++job) {
        const i64 first = job / parts_ * group_;
        const Range results{first, std::min(first + group_, results_)};
        reduce(operand, results, share(tiles_, parts_, job % parts_), tile.data(), totals.data());
        if (parts_ == 1) {
          epilogue.run(results, {0, 1}, totals.data(), 1);
        } else {
          std::memcpy(partials.data() + (job % parts_ * results_ + first) * bytes, totals.data(),
                      results.size() * bytes);
        }
      }
    });
    if (parts_ == 1) return;
    combiner_.fold_columns(partials.data(), parts_, results_, partials.data());
    epilogue_.run(call, partials.data());
  }

 private:
  /// `totals` is a stack, on which two totals of equally many tiles merge. The answer ends at its bottom.
  void reduce(Executor& operand, Range results, Range tiles, std::byte* tile, std::byte* totals) const {
    const i64 count = results.size();
    const i64 entry = count * combiner_.bytes;
    if (tiles.size() == 0)
      simd::copy(totals, {0, 1}, combiner_.identity.data(), {}, 1, count, combiner_.bytes);
    std::byte* top = totals;
    const auto merge = [&] {
      top -= entry;
      combiner_.combine(top - entry, top - entry, top, nullptr, count);
    };
    for (i64 i = tiles.begin; i < tiles.end; ++i) {
      const Range part{i * tile_length_, std::min((i + 1) * tile_length_, length_)};
      if (along_rows_) {
        combiner_.fold(top, operand.read(results, part, tile), count, part.size());
      } else {
        std::memcpy(top, combiner_.fold_columns(operand.read(part, results, tile), part.size(), count, tile),
                    entry);
      }
      top += entry;
      for (int merges = std::countr_one(u64(i - tiles.begin)); merges > 0; --merges) merge();
    }
    while (top > totals + entry) merge();
  }

  const Combiner& combiner_;
  bool along_rows_;
  BoundProgram operand_, epilogue_;
  i64 results_, length_;
  i64 group_, groups_;       ///< results that are computed together
  i64 tile_length_, tiles_;  ///< along the reduced axes
  i64 parts_;                ///< jobs for each group
};

class ReduceKernel : public HostKernel {
 public:
  ReduceKernel(const Region& region, const Bindings& typical)
      : axes_(region, typical),
        combiner_(combiner_of(*region.anchor), compute_type(region.anchor->types[0].dtype)),
        operand_(region.operands[0], axes_.matrix(), typical),
        epilogue_(region.epilogue, {axes_.kept}, typical) {}

  Task bind(const Bindings& sizes) const override {
    return Reduction(combiner_, axes_.along_rows, {operand_, sizes}, {epilogue_, sizes});
  }

 private:
  ReducedAxes axes_;
  Combiner combiner_;
  CompiledProgram operand_, epilogue_;
};

}  // namespace

const Tactic kReduceTactic{
    .choose = [](const Region&, const Bindings&) { return choice_of<ReduceKernel>("reduce"); }};

}  // namespace kiln::cpu
