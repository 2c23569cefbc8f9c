#include "base/error.h"
#include "kiln/packing.h"
#include "network/tensor_module.h"
#include "tensors.h"

namespace kiln::network {

void kiln_parse_onnx_tensor(std::string_view bytes, NamedTensor& tensor) {
  onnx::TensorProto proto;
  require(proto.ParseFromString(bytes) && proto.has_data_type(), "it is not an ONNX tensor, or is truncated");
  const TensorReader::Result result = TensorReader({}).read(proto);
  if (const auto* refusal = std::get_if<Unrepresentable>(&result)) fail("{}", refusal->reason);
  tensor = {proto.name(), std::get<Tensor>(result)};
}

void kiln_serialize_onnx_tensor(const NamedTensor& tensor, std::string& bytes) {
  onnx::TensorProto proto;
  proto.set_name(tensor.name);
  proto.set_data_type(static_cast<int>(onnx_code_of(tensor.tensor.dtype())));
  proto.mutable_dims()->Assign(tensor.tensor.shape().begin(), tensor.tensor.shape().end());
  proto.set_raw_data(pack(tensor.tensor));
  require(proto.SerializeToString(&bytes), "an ONNX tensor holds at most 2 GiB");
}

}  // namespace kiln::network
