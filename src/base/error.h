#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "kiln/dtype.h"
#include "kiln/error.h"

namespace kiln {

[[noreturn]] void throw_error(fmt::string_view format, fmt::format_args args);
[[noreturn]] void throw_internal_error(fmt::string_view format, fmt::format_args args);

/// Reports a mistake in the user's model, settings or input. To add a remedy, throw Error directly.
template <class... Args>
[[noreturn]] void fail(fmt::format_string<const Args&...> format, const Args&... args) {
  throw_error(format.str, fmt::make_format_args(args...));
}

template <class... Args>
void require(bool condition, fmt::format_string<const Args&...> format, const Args&... args) {
  if (!condition) throw_error(format.str, fmt::make_format_args(args...));
}

/// Reports a bug in kiln.
template <class... Args>
[[noreturn]] void internal_error(fmt::format_string<const Args&...> format, const Args&... args) {
  throw_internal_error(format.str, fmt::make_format_args(args...));
}

template <class... Args>
void ensure(bool invariant, fmt::format_string<const Args&...> format, const Args&... args) {
  if (!invariant) throw_internal_error(format.str, fmt::make_format_args(args...));
}

inline std::string_view format_as(DType dtype) { return name_of(dtype); }

}  // namespace kiln
