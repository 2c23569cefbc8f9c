// In files, elements of under 8 bits share bytes, the first in the low bits. In a Tensor each has its own.
#pragma once

#include <string>

#include "kiln/tensor.h"

namespace kiln {

std::size_t packed_bytes(DType dtype, const Extents& shape);
std::string pack(const Tensor& tensor);
/// `bytes` has exactly packed_bytes(). A type of whole bytes shares its memory.
Tensor unpack(const Tensor& bytes, DType dtype, const Extents& shape);

}  // namespace kiln
