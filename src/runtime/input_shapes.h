// From the shapes of a graph's inputs to the values of its symbols.
#pragma once

#include <span>
#include <vector>

#include "ir/graph.h"
#include "kiln/profile.h"

namespace kiln::runtime {

/// Throws an Error that names the input and the remedy unless the shapes fit the graph, each other, and one
/// of the profiles, if there are any.
Bindings bind_input_shapes(const Graph& graph, const std::vector<Extents>& shapes,
                           std::span<const Profile> profiles);

/// The sizes at one point of a profile: &ExtentRange::min, opt or max. Those that it leaves open get usual
/// values that pass the graph's checks.
Bindings sizes_at(const Graph& graph, const Profile& profile, Extents ExtentRange::* point);

/// The sizes to tune for: each profile's usual ones, and then their limits. Throws an Error if the graph's
/// checks refuse usual ones.
std::vector<Bindings> tuning_sizes(const Graph& graph, std::vector<Profile> profiles);

}  // namespace kiln::runtime
