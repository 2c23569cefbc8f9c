#include "compiler/dump.h"

#include <atomic>
#include <cstdlib>

#include "base/file.h"
#include "ir/text.h"

namespace kiln::compiler {
namespace {

void write_dump(std::string_view stage, const std::function<std::string()>& text) {
  static std::atomic<int> count = 0;
  const char* variable = std::getenv("KILN_DUMP");
  const std::filesystem::path folder = variable ? variable : "";
  if (folder.empty()) return;
  std::error_code ignored;  // write_file names the cause
  std::filesystem::create_directories(folder, ignored);
  write_file(folder / fmt::format("{:02}-{}.txt", count++, stage), text());
}

}  // namespace

void dump(std::string_view stage, const Graph& graph) {
  write_dump(stage, [&] { return print_graph(graph); });
}

void dump(std::string_view stage, const Schedule& schedule) {
  write_dump(stage, [&] { return format_as(schedule); });
}

}  // namespace kiln::compiler
