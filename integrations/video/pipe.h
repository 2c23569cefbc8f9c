// Frames on their way out of the process. A copy into a pipe would hold 4K frames to about 120 a second.
#pragma once

#include <string_view>

namespace kiln::video {

/// Lets a pipe hold more, so that its two ends take turns less often. Does nothing to any other file.
void widen_pipe(int file);

/// Both write all the bytes, or return false and set errno.
bool write_all(int file, std::string_view bytes);
/// A pipe takes the pages themselves, and its reader may pass them on. So they must never be written again.
bool hand_over(int file, std::string_view bytes);

}  // namespace kiln::video
