#pragma once

#include <onnx/onnx_pb.h>

#include <filesystem>
#include <set>
#include <variant>

#include "network/network.h"

namespace kiln::network {

/// Converts a model's tensors. One that holds raw bytes gives them up, so that weights are not copied.
class TensorReader {
 public:
  using Result = std::variant<Tensor, Unrepresentable>;

  /// External data lies in `folder`. Without one, there may be none. `files`, if given, receives those read.
  explicit TensorReader(std::filesystem::path folder, std::set<std::filesystem::path>* files = nullptr)
      : folder_(std::move(folder)), files_(files) {}

  Result read(onnx::TensorProto& proto) const;
  Result read(onnx::SparseTensorProto& proto) const;

 private:
  Tensor read_external(const onnx::TensorProto& proto, i64 expected_bytes) const;

  std::filesystem::path folder_;
  std::set<std::filesystem::path>* files_;
  mutable i64 expanded_bytes_ = 0;  ///< of the sparse tensors so far
};

}  // namespace kiln::network
