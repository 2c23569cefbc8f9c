#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace kiln {

/// The remedy for a name that is none of `known`: "did you mean 'x'?" if one is close, and else the choices.
std::string suggest(std::string_view name, const std::vector<std::string>& known);

}  // namespace kiln
