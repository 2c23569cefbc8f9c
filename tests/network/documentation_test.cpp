#include <gtest/gtest.h>

#include <cstdlib>

#include "base/file.h"
#include "network/operators/table.h"

namespace kiln::test {
namespace {

TEST(Documentation, ListsTheOperatorsAsDeclared) {
  constexpr std::string_view kMarker =
      "<!-- Generated from src/network/operators: KILN_UPDATE_DOCS=1 network_tests -->\n\n";
  const std::filesystem::path page = std::filesystem::path(KILN_SOURCE_DIR) / "docs/operators.md";
  const std::string text(as_text(read_file(page)));
  const std::string current =
      text.substr(0, text.find(kMarker)).append(kMarker) + network::describe_operators();
  if (std::getenv("KILN_UPDATE_DOCS") != nullptr) write_file(page, current);
  EXPECT_EQ(as_text(read_file(page)), current);
}

}  // namespace
}  // namespace kiln::test
