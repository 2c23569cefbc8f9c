// One of several equal parts of a region's work, cut along the first axis of its result.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "compiler/schedule.h"

namespace kiln::compiler {

/// All the slices of a region are this one region, on different parts of its buffers.
struct RegionSlice {
  Region region;
  /// By buffer: whether each slice keeps to its own equal share of it. Otherwise all read the same elements.
  std::vector<bool> divided;
  /// Keeps the region's anchor alive.
  std::vector<std::shared_ptr<const Node>> nodes;
};

/// Nothing unless the work divides into that many slices, which differ only in where their buffers start.
std::optional<RegionSlice> slice_region(const Region& whole, i64 slices, const FusionPolicy& policy);

}  // namespace kiln::compiler
