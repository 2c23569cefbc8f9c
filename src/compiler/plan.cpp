#include "compiler/plan.h"

#include <algorithm>

namespace kiln::compiler {

Dim footprint(const Region& region) {
  Dim elements = 1;
  for (const RegionBuffer& buffer : region.buffers) {
    if (!buffer.is_constant()) elements += buffer.size;
  }
  return elements;
}

Dim result_count(const Region& region) {
  if (!region.epilogue.code.empty()) return product(region.epilogue.shape);
  Dim count = 0;
  for (const Type& type : region.anchor->types) count += product(type.shape);
  return count;
}

const Winner& StepPlan::winner_for(const Bindings& sizes) const {
  if (winners.size() == 1) return winners.front();
  const auto size = static_cast<double>(footprint.evaluate(sizes));
  const Winner& nearest = *std::ranges::min_element(winners, {}, [&](const Winner& winner) {
    const double ratio = static_cast<double>(winner.footprint) / size;
    return -std::min(ratio, 1 / ratio);
  });
  if (nearest.guard.evaluate(sizes)) return nearest;
  return winners.front().guard.evaluate(sizes) ? winners.front() : winners.back();
}

}  // namespace kiln::compiler
