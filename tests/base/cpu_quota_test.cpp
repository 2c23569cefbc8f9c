#include "base/cpu_quota.h"

#include <gtest/gtest.h>

#include <fstream>
#include <map>

#include "support/surroundings.h"

namespace kiln::test {
namespace {

TEST(CpuQuota, IsTheLeastOfTheProcessesGroups) {
  constexpr const char* kVersion1 = "4:memory:/other\n3:cpuset:/other\n2:cpu,cpuacct:/docker/a1\n0::/\n";
  const struct {
    std::string_view name, groups;
    std::map<std::string, std::string> files;
    std::optional<int> cores;
  } cases[] = {
      {"no cgroups", "", {}, {}},
      {"v2 without a limit", "0::/\n", {{"cpu.max", "max 100000\n"}}, {}},
      {"v2 in a container", "0::/\n", {{"cpu.max", "200000 100000\n"}}, 2},
      {"a part of a core counts", "0::/\n", {{"cpu.max", "250001 50000\n"}}, 6},
      {"less than one core", "0::/\n", {{"cpu.max", "1000 100000\n"}}, 1},
      {"v2 for a service", "0::/a.slice/b:c\n", {{"a.slice/b:c/cpu.max", "300000 100000\n"}}, 3},
      {"v2 with a stricter parent",
       "0::/pod/box\n",
       {{"pod/cpu.max", "200000 100000\n"}, {"pod/box/cpu.max", "800000 100000\n"}},
       2},
      {"another's limit", "0::/a\n", {{"b/cpu.max", "100000 100000\n"}}, {}},
      {"v1 without a limit",
       kVersion1,
       {{"cpu/cpu.cfs_quota_us", "-1\n"}, {"cpu/cpu.cfs_period_us", "100000\n"}},
       {}},
      {"v1 in a container, which sees only its own group",
       kVersion1,
       {{"cpu/cpu.cfs_quota_us", "150000\n"}, {"cpu/cpu.cfs_period_us", "100000\n"}},
       2},
      {"v1 seen from the host",
       kVersion1,
       {{"cpu/docker/a1/cpu.cfs_quota_us", "400000\n"},
        {"cpu/docker/a1/cpu.cfs_period_us", "100000\n"},
        {"cpu/other/cpu.cfs_quota_us", "100000\n"},
        {"cpu/other/cpu.cfs_period_us", "100000\n"}},
       4},
  };
  for (const auto& [name, groups, files, cores] : cases) {
    const ScratchFolder root;
    const auto write = [&](const std::filesystem::path& path, std::string_view text) {
      std::filesystem::create_directories((root.path() / path).parent_path());
      std::ofstream(root.path() / path) << text;
    };
    write("proc/self/cgroup", groups);
    for (const auto& [file, text] : files) write("sys/fs/cgroup/" + file, text);
    EXPECT_EQ(cpu_quota(root.path()), cores) << name;
  }
}

}  // namespace
}  // namespace kiln::test
