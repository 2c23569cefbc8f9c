// What the ONNX module gives for files that hold one TensorProto.
#pragma once

#include <string>
#include <string_view>

#include "kiln/info.h"

namespace kiln::network {

extern "C" void kiln_parse_onnx_tensor(std::string_view bytes, NamedTensor& tensor);
extern "C" void kiln_serialize_onnx_tensor(const NamedTensor& tensor, std::string& bytes);

}  // namespace kiln::network
