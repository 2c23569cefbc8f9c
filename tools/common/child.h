// Other processes. Each child is killed if this one dies.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace kiln::tools {

/// Replaces this process by a program from the PATH. Returns only if that fails, with the cause.
const char* become(std::vector<std::string>& command);

/// Runs this program again with other arguments, and kills it at the deadline. Returns why it failed, or
/// nothing if it did not.
std::string run_child(std::vector<std::string> arguments, double deadline_seconds);

struct Finished {
  std::string failure;           ///< empty after an exit status of 0
  std::string output, messages;  ///< its standard output and error
};

/// Runs a program from the PATH, without a shell, on the pieces of `input`.
Finished run_program(std::vector<std::string> command, const std::vector<std::string_view>& input);

/// Calls `work` in a copy of this process, which must have no other thread, so that what it opens is closed
/// again. Throws Error if that does.
std::string result_in_a_copy(const std::function<std::string()>& work);

}  // namespace kiln::tools
