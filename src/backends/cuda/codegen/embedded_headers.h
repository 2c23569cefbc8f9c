#pragma once

#include <span>

namespace kiln::cuda {

struct EmbeddedHeader {
  const char* name;  ///< as an #include spells it
  const char* text;
};

/// The files in kernels/, and the headers that they share with the host.
std::span<const EmbeddedHeader> embedded_headers();

}  // namespace kiln::cuda
