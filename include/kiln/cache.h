// The user's cache of tuned choices and compiled kernels. It is in KILN_CACHE_DIR, or else in kiln/ under the
// XDG cache folder, and holds at most KILN_CACHE_LIMIT MiB: by default 1024.
#pragma once

#include <cstdint>
#include <filesystem>

namespace kiln {

struct CacheUsage {
  std::filesystem::path folder;  ///< empty if there is no usable one
  std::uintmax_t entries = 0;
  std::uintmax_t bytes = 0;
  std::uintmax_t limit_bytes = 0;
};

CacheUsage cache_usage();
/// Removes the entries, and nothing else in the folder.
void clear_cache();

}  // namespace kiln
