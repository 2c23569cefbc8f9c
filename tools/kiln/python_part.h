// The commands that run on Ray are written in Python.
#pragma once

#include <string>
#include <vector>

namespace kiln::command {

/// Replaces this process by a module of the Python package that came with it.
[[noreturn]] void run_python_module(const std::string& module, const std::vector<std::string>& arguments);

}  // namespace kiln::command
