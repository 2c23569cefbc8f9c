#include "kiln/onnx_tensor.h"

#include "base/module.h"
#include "network/tensor_module.h"

namespace kiln {

NamedTensor parse_onnx_tensor(std::string_view bytes) {
  NamedTensor tensor;
  void* parse = module_symbol("onnx", "kiln_parse_onnx_tensor");
  reinterpret_cast<decltype(&network::kiln_parse_onnx_tensor)>(parse)(bytes, tensor);
  return tensor;
}

std::string serialize_onnx_tensor(const NamedTensor& tensor) {
  std::string bytes;
  void* serialize = module_symbol("onnx", "kiln_serialize_onnx_tensor");
  reinterpret_cast<decltype(&network::kiln_serialize_onnx_tensor)>(serialize)(tensor, bytes);
  return bytes;
}

}  // namespace kiln
