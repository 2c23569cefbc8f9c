#include "kiln/version.h"

namespace kiln {

static_assert(kHeaderVersion == KILN_VERSION);

std::string_view version() { return KILN_VERSION; }

}  // namespace kiln
