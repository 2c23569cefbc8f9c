// The form of the caches that users save: a heading, a line with the digest of the rest, and the rest.
#pragma once

#include <string>
#include <string_view>

namespace kiln {

/// `kind` is "timing cache" or the like.
std::string sealed(std::string_view kind, std::string_view contents);
/// Throws Error for bytes of another kind or version, and for damaged ones.
std::string_view unsealed(std::string_view kind, std::string_view bytes);

}  // namespace kiln
