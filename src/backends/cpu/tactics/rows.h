// The kernel for ops that need a whole row at once.
#pragma once

#include "backends/cpu/tactics/tactic.h"

namespace kiln::cpu {

/// Reductions do better with rows that leave most of a vector empty.
inline constexpr i64 kShortestRow = 8;

struct RowOp {
  Extents axes;
  double cycles_per_element;
  /// Values and results are dense rows.
  std::function<void(void* results, const void* values, i64 rows, i64 length, i64 result_length)> apply;
};

KernelPtr row_kernel(RowOp op, const Region& region, const Bindings& typical);

template <RowOp kDescribe(const Node&)>
Choice row_choice(std::string name) {
  return {std::move(name), [](const Region& region, const Bindings& typical) {
            return row_kernel(kDescribe(*region.anchor), region, typical);
          }};
}

}  // namespace kiln::cpu
