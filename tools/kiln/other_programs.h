// The commands that are programs of their own. Each replaces this process, and returns only by throwing.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace kiln::command {

/// The folder of this program, and of those that came with it.
std::filesystem::path program_folder();

/// For the commands that run on Ray: a module of the Python package.
[[noreturn]] void run_python_module(const std::string& module, std::vector<std::string> arguments);
/// kiln-video is apart so that no other command loads FFmpeg.
[[noreturn]] void run_video_program(std::vector<std::string> arguments);

}  // namespace kiln::command
