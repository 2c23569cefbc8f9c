// A value is often needed twice: as it is for a residual sum, and activated or quantised for the next layer.
#pragma once

#include "compiler/schedule.h"

namespace kiln {

/// Where a short map only works on what one kernel stored, that kernel stores the map's result too, and the
/// map goes.
void merge_maps_into_their_sources(Schedule& schedule);

}  // namespace kiln
