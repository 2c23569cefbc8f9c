#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "kiln/cache.h"

namespace kiln::compiler {

/// Tuned choices and compiled code, a file for each, shared by the processes of one user. No trouble with it
/// is an error: what cannot be read or is damaged is a miss, and what cannot be written is forgotten.
class DiskCache {
 public:
  /// Holds nothing.
  DiskCache() = default;
  explicit DiskCache(const std::filesystem::path& folder);
  /// In KILN_CACHE_DIR, or else in the user's cache folder as XDG defines it.
  static DiskCache of_user();

  std::optional<std::string> find(std::string_view key) const;
  void insert(std::string_view key, std::string_view value) const;
  /// Removes the entries that were used longest ago, until the rest fit. insert() calls it now and then.
  void trim(std::uintmax_t most_bytes) const;
  CacheUsage usage() const;

 private:
  std::filesystem::path folder_;
};

}  // namespace kiln::compiler
