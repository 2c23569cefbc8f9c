#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "kiln/timing_cache.h"

namespace kiln::compiler {

inline constexpr int kHighestLevel = 5;
inline constexpr int kHighestTilingLevel = 3;

struct TuneSettings {
  /// 0 lets the cost model choose; each level above compiles and times more candidates.
  int level = 3;
  /// The most candidates to time for one region, and the measurements of each. 0 leaves it to the level.
  int max_candidates = 0;
  int timing_iterations = 0;
  /// Wildcard patterns separated by commas. Where the names of some of a region's candidates match, only
  /// those compete; a pattern that starts with ! rules out what it matches. Empty: the KILN_TACTICS variable.
  std::string tactics;
  /// The most scratch memory that one kernel may use, in bytes. Plain kernels are exempt.
  std::optional<std::int64_t> workspace_limit;
  /// Consulted before the disk cache, and given every choice.
  std::shared_ptr<TimingCache> timing_cache;
  bool use_disk_cache = true;
  /// Above 0, chains of kernels may run in slices of the batch that stay in the device's cache. Each level
  /// times one more size of slice.
  int tiling_level = 0;
  /// The most bytes of that cache that a slice may count on. By default, all of it.
  std::optional<std::int64_t> tiling_l2_limit;
};

}  // namespace kiln::compiler
