#include "base/error.h"

namespace kiln {

Error::Error(const std::string& cause, const std::string& remedy)
    : std::runtime_error(remedy.empty() ? cause : cause + "\n  fix: " + remedy),
      cause_(cause),
      remedy_(remedy) {}

InternalError::InternalError(const std::string& cause)
    : Error("internal error: " + cause, "this is a bug in kiln; please report it with the model") {}

void throw_error(fmt::string_view format, fmt::format_args args) { throw Error(fmt::vformat(format, args)); }

void throw_internal_error(fmt::string_view format, fmt::format_args args) {
  throw InternalError(fmt::vformat(format, args));
}

}  // namespace kiln
