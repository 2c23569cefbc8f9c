// A line of 60 halves lies in a pitch of 64. A kernel that may write the last four too needs no narrow
// stores, and leaves no part of a sector for the cache to fetch.
#pragma once

#include "compiler/schedule.h"

namespace kiln {

/// Whether the buffer is made of whole pieces of kBufferAlignment bytes.
bool has_whole_pieces(const RegionBuffer& buffer);

/// Marks each store that alone fills a padded temporary buffer.
void mark_padding_owners(Schedule& schedule);

}  // namespace kiln
