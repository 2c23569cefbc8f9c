// Read by kernels, and by the host when it packs weights.
#pragma once

#include "base/elements.h"

namespace kiln::device {

/// Where a byte lies in a tile with rows of 32, 64 or 128 bytes: the 16-byte pieces of each row are permuted
/// so that one column of eight rows covers every bank. TMA and wgmma do the same to whole addresses.
constexpr u32 swizzled(u32 address, u32 row_bytes) { return address ^ (address >> 3 & (row_bytes - 16)); }

template <int kRowBytes>
constexpr u32 swizzled(u32 address) {
  return swizzled(address, kRowBytes);
}

}  // namespace kiln::device
