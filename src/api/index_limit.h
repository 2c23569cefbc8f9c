#pragma once

#include <optional>

#include "ir/graph.h"

namespace kiln {

/// The shortest axis that `value` indexes in a gather or a scatter, unchanged but for views, casts and
/// choices. An axis of symbolic size counts as 1, which is all that is sure of it.
std::optional<i64> index_limit(const Graph& graph, Value value);

}  // namespace kiln
