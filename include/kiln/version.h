#pragma once

#include <string_view>

namespace kiln {

/// The release of these headers, which a program is compiled against.
inline constexpr std::string_view kHeaderVersion = "0.1.0";

/// The release of the library that is loaded, as in "0.1.0".
std::string_view version();

}  // namespace kiln
