// ONNX's TensorProto, the form of the .pb files in ONNX's test data.
#pragma once

#include <string>
#include <string_view>

#include "kiln/info.h"

namespace kiln {

NamedTensor parse_onnx_tensor(std::string_view bytes);
std::string serialize_onnx_tensor(const NamedTensor& tensor);

}  // namespace kiln
