#include "passes/patterns.h"

#include <fnmatch.h>

#include <algorithm>

namespace kiln::passes {

bool matches(std::string_view pattern, const Origin& origin) {
  std::string escaped;  // layer names are full of brackets
  for (const char c : pattern) escaped += c == '[' || c == '\\' ? std::string{'\\', c} : std::string{c};
  return std::ranges::any_of(
      origin, [&](const std::string& name) { return fnmatch(escaped.c_str(), name.c_str(), 0) == 0; });
}

}  // namespace kiln::passes
