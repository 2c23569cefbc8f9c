#include "base/cpu_quota.h"

#include <algorithm>
#include <fstream>
#include <limits>
#include <string>

#include "base/elements.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

constexpr i64 kNoLimit = std::numeric_limits<int>::max();

/// Without a limit, the quota is "max" in version 2 and -1 in version 1.
i64 quota_in(const fs::path& group) {
  i64 quota = 0;
  i64 period = 0;
  std::ifstream(group / "cpu.cfs_quota_us") >> quota;
  std::ifstream(group / "cpu.cfs_period_us") >> period;
  std::ifstream(group / "cpu.max") >> quota >> period;
  return quota > 0 && period > 0 ? (quota - 1) / period + 1 : kNoLimit;
}

/// Every group on the way down limits those in it. A container may see its own group at the top, and none of
/// the way.
i64 least_quota(fs::path folder, const fs::path& way) {
  i64 least = quota_in(folder);
  for (const fs::path& name : way.relative_path()) least = std::min(least, quota_in(folder /= name));
  return least;
}

}  // namespace

std::optional<int> cpu_quota(const fs::path& root) {
  i64 least = kNoLimit;
  std::ifstream groups(root / "proc/self/cgroup");
  // Each line is number:controllers:path. Version 2 names no controllers.
  for (std::string number, controllers, path; std::getline(groups, number, ':') &&
                                              std::getline(groups, controllers, ':') &&
                                              std::getline(groups, path);) {
    if (controllers.empty()) least = std::min(least, least_quota(root / "sys/fs/cgroup", path));
    if (("," + controllers + ",").find(",cpu,") != std::string::npos)
      least = std::min(least, least_quota(root / "sys/fs/cgroup/cpu", path));
  }
  return least < kNoLimit ? std::optional(static_cast<int>(least)) : std::nullopt;
}

}  // namespace kiln
