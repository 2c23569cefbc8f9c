#pragma once

#include <filesystem>
#include <optional>

namespace kiln {

/// The processor time that this process's control groups allow it, in cores, rounded up. None if they set no
/// limit. It reads both versions of cgroups, from the `proc` and `sys` below `root`.
std::optional<int> cpu_quota(const std::filesystem::path& root = "/");

}  // namespace kiln
