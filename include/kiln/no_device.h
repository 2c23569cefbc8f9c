#pragma once

#include "kiln/error.h"

namespace kiln {

/// The machine has no device of that kind at all, as opposed to one that cannot be used.
class NoDevice : public Error {
 public:
  using Error::Error;
};

}  // namespace kiln
