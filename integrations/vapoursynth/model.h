#pragma once

#include "vapoursynth/arguments.h"

namespace kiln::vapoursynth {

/// Makes the filter of `Model` and puts it into `result`. `drop_in` selects vstrt's seams.
void create_model(const Arguments& arguments, bool drop_in, VSMap* result, VSCore* core);

}  // namespace kiln::vapoursynth
