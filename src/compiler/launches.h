// From a segment of a plan to the launches of a batch: first sizes, then addresses.
#pragma once

#include <vector>

#include "compiler/plan.h"

namespace kiln::compiler {

/// A segment at particular sizes.
struct SizedSegment {
  /// For each of its launches; null where there is nothing to compute.
  std::vector<const Winner*> winners;
  ArenaLayout arena;
  /// For each of its launches, the values of Step::offsets.
  std::vector<Extents> offsets;
};

/// `winners` has one for each launch. Without any, the plan's own are taken.
SizedSegment size_segment(const GraphPlan& graph, const Segment& segment, const Bindings& sizes,
                          std::span<const Winner> winners = {});

/// Fills in all but the addresses. A launch that would wait for one with nothing to do waits for what that
/// would.
void list_launches(const GraphPlan& graph, const Segment& segment, const SizedSegment& sized,
                   std::vector<Launch>& launches);

/// `addresses` is by buffer. It has all that the segment uses but its locals, and gains those.
void address_launches(const GraphPlan& graph, const Segment& segment, const SizedSegment& sized, void* arena,
                      std::vector<void*>& addresses, std::vector<Launch>& launches);

}  // namespace kiln::compiler
