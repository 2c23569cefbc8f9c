// With KILN_DUMP set to a folder, each stage of a build leaves a numbered text file there.
#pragma once

#include <string_view>

#include "compiler/schedule.h"

namespace kiln::compiler {

void dump(std::string_view stage, const Graph& graph);
void dump(std::string_view stage, const Schedule& schedule);

}  // namespace kiln::compiler
