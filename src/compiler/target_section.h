#pragma once

#include <map>
#include <string>
#include <vector>

#include "compiler/backend.h"

namespace kiln::compiler {

/// The outcome of tuning and compiling one graph for one target. It is only a cache: what is missing or stale
/// is made again.
struct TargetSection {
  std::string target;  ///< DeviceInfo::target
  /// By the digest of a region's key: the name of the winner for each size bucket, and then that of the
  /// unguarded fallback. A name is empty where none is needed.
  std::map<std::string, std::vector<std::string>> choices;
  Binaries binaries;
};

}  // namespace kiln::compiler
