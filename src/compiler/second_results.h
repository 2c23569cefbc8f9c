// A quantised network often needs a value twice: as floats for a residual sum, and as codes for a product.
#pragma once

#include "compiler/schedule.h"

namespace kiln {

/// Where a map only turns what one kernel stored into 8-bit codes, that kernel stores the codes too, and the
/// map goes.
void store_codes_with_their_source(Schedule& schedule);

}  // namespace kiln
