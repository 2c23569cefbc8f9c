#include "python_part.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "kiln/error.h"

namespace kiln::command {

void run_python_module(const std::string& module, const std::vector<std::string>& arguments) {
  // A wheel's launcher names its Python. A build tree and a bundle have one beside this program.
  const char* named = std::getenv("KILN_PYTHON");
  const std::string python =
      named ? named : std::filesystem::read_symlink("/proc/self/exe").replace_filename("python").string();
  std::vector<const char*> words = {python.c_str(), "-m", module.c_str()};
  for (const std::string& argument : arguments) words.push_back(argument.c_str());
  words.push_back(nullptr);
  execv(words[0], const_cast<char**>(words.data()));
  throw Error(
      fmt::format("this command needs Python, and {} does not start: {}", python, std::strerror(errno)),
      "use the kiln of `pip install 'kiln-infer[ray]'`, or of a checkout");
}

}  // namespace kiln::command
