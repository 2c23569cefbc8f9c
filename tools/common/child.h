#pragma once

#include <string>
#include <vector>

namespace kiln::tools {

/// Runs this program again with other arguments. The child is killed at the deadline, or when this process
/// dies. Returns why it failed, or nothing if it did not.
std::string run_child(std::vector<std::string> arguments, double deadline_seconds);

}  // namespace kiln::tools
