// Every flag of trtexec 8.6 to 11, and what kiln does with it.
#pragma once

#include <functional>

#include "settings.h"

namespace kiln::trtexec {

struct Flag {
  enum class Kind : std::uint8_t { Obeyed, Ignored, Refused };

  /// Spellings, separated by spaces.
  std::string names;
  /// The form of the value, for the help; empty for a switch, and in brackets if it is optional.
  std::string form;
  /// What it does, or why it does nothing or is refused.
  std::string help;
  /// May be empty. An ignored flag uses it to check its value.
  std::function<void(Settings&, const std::string&)> apply;
  Kind kind = Kind::Obeyed;
};

const std::vector<Flag>& all_flags();

}  // namespace kiln::trtexec
