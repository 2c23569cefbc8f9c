// The flags that search build routes.
#pragma once

#include "settings.h"

namespace kiln::trtexec {

/// Describes one knob as JSON, or all if the name is empty.
void print_knobs(const std::string& name);

/// Starts, resumes or only lists a search. `words` are the whole command line, for its record.
void tune(const Settings& settings, const std::vector<std::string>& words);

}  // namespace kiln::trtexec
