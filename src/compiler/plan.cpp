#include "compiler/plan.h"

#include <algorithm>
#include <cmath>
#include <tuple>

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
  const auto distance = [](i64 a, i64 b) {
    return std::abs(
        std::log(static_cast<double>(std::max<i64>(a, 1)) / static_cast<double>(std::max<i64>(b, 1))));
  };
  const i64 elements = footprint.evaluate(sizes);
  const i64 results = result_count.evaluate(sizes);
  const Winner* nearest = nullptr;
  double least = 0;
  for (const Winner& winner : winners) {
    if (winner.footprint == 0) break;
    const double own = distance(winner.footprint, elements) + distance(winner.results, results);
    if ((!nearest || own < least) && winner.guard.evaluate(sizes))
      std::tie(nearest, least) = std::pair(&winner, own);
  }
  return nearest ? *nearest : winners.back();
}

}  // namespace kiln::compiler
