#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace kiln {

/// The remedy for a name that is none of `known`: "did you mean 'x'?" if one is close, and else the choices.
std::string suggest(std::string_view name, const std::vector<std::string>& known);

/// The `name` of each of the items, for suggest().
template <class Named>
std::vector<std::string> names_of(const std::vector<Named>& items) {
  std::vector<std::string> names;
  for (const Named& item : items) names.push_back(item.name);
  return names;
}

}  // namespace kiln
