// Sample inputs, as people have them.
#pragma once

#include "builder/build.h"

namespace kiln::builder {

/// The inputs of runs that between them take every sample. Floats become the inputs' types. Samples that do
/// not fit the graph and its profiles are cut or stacked along their first axis until they do. Throws Error
/// for one that is incomplete, empty, not finite or of another shape.
std::vector<Sample> runs_of(const std::vector<Sample>& samples, const Graph& graph,
                            const std::vector<Profile>& profiles);

/// The same with the types that the ports have.
Sample converted_for(const std::vector<PortInfo>& ports, Sample run);

}  // namespace kiln::builder
