#pragma once

#include <vector>

namespace kiln::cuda {

/// Lets at most `lanes` launches run side by side. after[i] lists the earlier launches that launch i needs;
/// the result lists those that it is to wait for, which imply them, with none that another implies.
std::vector<std::vector<int>> limit_to_lanes(const std::vector<std::vector<int>>& after, int lanes);

}  // namespace kiln::cuda
