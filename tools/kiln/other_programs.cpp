#include "other_programs.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>

#include "common/child.h"
#include "kiln/error.h"

namespace kiln::command {

std::filesystem::path program_folder() {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path();
}

void run_python_module(const std::string& module, std::vector<std::string> arguments) {
  // A wheel's launcher names its Python. A build tree and a bundle have one beside this program.
  const char* named = std::getenv("KILN_PYTHON");
  const std::string python = named ? named : (program_folder() / "python").string();
  arguments.insert(arguments.begin(), {python, "-m", module});
  throw Error(
      fmt::format("this command needs Python, and {} does not start: {}", python, tools::become(arguments)),
      "use the kiln of the wheel kiln-infer[ray], or of a checkout");
}

void run_video_program(std::vector<std::string> arguments) {
  const std::filesystem::path program = program_folder() / "kiln-video";
  const auto names_cluster = [](std::string_view word) {
    return word == "--ray" || word.starts_with("--ray=");
  };
  arguments.insert(arguments.begin(), program);
  if (exists(program) && std::ranges::any_of(arguments, names_cluster))
    run_python_module("kiln.ray", arguments);
  throw Error(fmt::format("cannot start {}: {}", program.string(), tools::become(arguments)),
              "build kiln with `make`: wheels and installed prefixes leave out FFmpeg and this command");
}

}  // namespace kiln::command
