#include "compiler/plan.h"

#include <algorithm>

#include "compiler/device_memory.h"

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

SizedSegment size_segment(const GraphPlan& graph, const Segment& segment, const Bindings& sizes) {
  SizedSegment sized;
  std::vector<i64> bytes;
  for (const int local : segment.locals) {
    const Buffer& buffer = graph.schedule.buffers[local];
    bytes.push_back(bytes_for(buffer.dtype, buffer.size.evaluate(sizes)));
  }
  for (const int index : segment.launches) {
    const StepPlan& step = graph.steps[index];
    const Winner* winner = step.result_count.evaluate(sizes) > 0 ? &step.winner_for(sizes) : nullptr;
    sized.winners.push_back(winner);
    bytes.push_back(winner ? winner->workspace_bytes.evaluate(sizes) : 0);
  }
  sized.arena = lay_out_arena(segment, bytes);
  return sized;
}

}  // namespace kiln::compiler
