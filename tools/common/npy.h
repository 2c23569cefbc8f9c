// NumPy's files: one array in .npy, several by name in .npz.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "kiln/info.h"

namespace kiln::tools {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";
inline constexpr std::string_view kNpzMagic = "PK";

/// Takes either byte order, and C or Fortran order.
Tensor parse_npy(std::string_view bytes);
std::vector<NamedTensor> parse_npz(std::string_view bytes);

/// A type that NumPy lacks is widened to f32, i8 or u8, which hold all its values.
std::string format_npy(const Tensor& tensor);
std::string format_npz(const std::vector<NamedTensor>& tensors);

}  // namespace kiln::tools
