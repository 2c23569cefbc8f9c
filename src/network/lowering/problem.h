// Why a layer cannot be lowered. An ordinary Error says that the layer is invalid.
#pragma once

#include <set>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"

namespace kiln::network {

class Frame;

/// The layer may be valid, but kiln cannot do it.
class Unsupported : public Error {
 public:
  using Error::Error;
};

template <class... Args>
[[noreturn]] void refuse(fmt::format_string<const Args&...> format, const Args&... args) {
  throw Unsupported(fmt::format(format, args...));
}

/// What would make a value static.
struct Needs {
  std::set<std::string> values;                 ///< of these inputs
  std::set<std::pair<std::string, int>> sizes;  ///< of these axes of inputs
  std::set<const Frame*> loops;                 ///< the bodies to unroll

  bool empty() const { return values.empty() && sizes.empty() && loops.empty(); }
};

/// Something that must be static is not, but can be made so.
class Undecided : public Error {
 public:
  Undecided(const std::string& cause, Needs needs) : Error(cause), needs(std::move(needs)) {}
  Needs needs;
};

struct Problem {
  std::string subject;  ///< as in "node 'conv1' (Conv)"
  std::string reason;
  bool unsupported = false;
  Needs needs;

  bool is_invalid() const { return !unsupported && needs.empty(); }
};

/// Thrown by a network once all of its layers have been tried.
struct Problems : std::exception {
  explicit Problems(std::vector<Problem> list) : list(std::move(list)) {}
  std::vector<Problem> list;
};

}  // namespace kiln::network
