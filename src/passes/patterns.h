#pragma once

#include <string_view>

#include "ir/graph.h"

namespace kiln::passes {

/// Whether one of the source layers has such a name. * and ? are wildcards.
bool matches(std::string_view pattern, const Origin& origin);

}  // namespace kiln::passes
