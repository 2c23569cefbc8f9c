#pragma once

#include "kiln/profile.h"

namespace kiln::runtime {

using kiln::ExtentRange;
using kiln::Profile;

}  // namespace kiln::runtime
