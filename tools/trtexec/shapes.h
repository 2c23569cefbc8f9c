// From the flags that give shapes to the builder's profiles and to the shapes of a run.
#pragma once

#include "settings.h"

namespace kiln::trtexec {

/// For an input that gives sizes, trtexec's numbers are its values and not its shape.
bool are_values(const PortInfo& input, const Extents& numbers);

/// Fills in missing corners, and makes dynamic sizes 1 where no flag gives any, with a warning.
std::vector<Profile> build_profiles(const Settings& settings, const std::vector<PortInfo>& inputs);

}  // namespace kiln::trtexec
