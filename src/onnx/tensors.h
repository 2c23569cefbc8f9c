#pragma once

#include <onnx/onnx_pb.h>

#include <filesystem>
#include <variant>

#include "network/network.h"

namespace kiln::network {

/// Converts a model's tensors. One that holds raw bytes gives them up, so that weights are not copied.
class TensorReader {
 public:
  using Result = std::variant<Tensor, Unrepresentable>;

  /// External data lies in `folder`. Without one, there may be none.
  explicit TensorReader(std::filesystem::path folder) : folder_(std::move(folder)) {}

  Result read(onnx::TensorProto& proto) const;
  Result read(onnx::SparseTensorProto& proto) const;

 private:
  Tensor read_external(const onnx::TensorProto& proto, i64 expected_bytes) const;

  std::filesystem::path folder_;
};

}  // namespace kiln::network
