#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "kiln/info.h"

namespace kiln {

namespace network {
class Inference;
struct Network;
}  // namespace network

class Network;

/// One application of an ONNX operator. Values go by name.
struct Layer {
  using Attribute =
      std::variant<std::int64_t, double, std::string, std::vector<std::int64_t>, std::vector<double>,
                   std::vector<std::string>, Tensor, std::shared_ptr<const Network>>;

  std::string op_type;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::map<std::string, Attribute> attributes;
  std::string name;
  std::string domain;  ///< empty for ONNX's own operators
  int opset = 0;       ///< the version of the domain's operator set; 0 for the newest
};

/// A model as its author wrote it, in ONNX's vocabulary. Copies are independent, but share the weights.
class Network {
 public:
  Network();

  static Network from_onnx(const std::filesystem::path& path);
  /// The bytes may be freed afterwards. External data, if the model has any, is in `folder`.
  static Network from_onnx_bytes(std::string_view bytes, const std::filesystem::path& folder = {});

  /// The files that from_onnx() read: the model, and then its external data.
  const std::vector<std::filesystem::path>& source_files() const { return source_files_; }

  /// As declared; building infers the outputs' types and shapes.
  std::vector<PortInfo> inputs() const;
  std::vector<PortInfo> outputs() const;
  std::vector<Layer> layers() const;
  std::vector<NamedTensor> weights() const;

  /// The inferred types and shapes of inputs, weights or layers' outputs. Throws Error for a mistake in the
  /// layers that they depend on, in time proportional to the number of those.
  std::vector<PortInfo> describe(const std::vector<std::string>& values) const;
  /// The integer inputs whose values decide sizes.
  std::vector<std::string> size_inputs() const;

  /// A size of kUnknownExtent is dynamic.
  void add_input(const std::string& name, DType dtype, const Extents& shape);
  void add_weight(const std::string& name, const Tensor& value);
  /// Layers may come in any order. Mistakes in them are reported by describe() and build().
  void add_layer(const Layer& layer);
  /// Adds a layer whose inputs exist, and describes its outputs. A mistake throws Error and leaves the
  /// network as it was. A series of these calls, with add_weight() between them, lowers each layer only once.
  std::vector<PortInfo> add_checked_layer(const Layer& layer);
  void mark_output(const std::string& name);
  void unmark_output(const std::string& name);

  /// Has the plugins that are registered now take over the ONNX operators of their names. Returns the number
  /// of such layers.
  int override_with_plugins();

  // These throw Error for an unknown name.

  void set_weight(const std::string& name, const Tensor& value);
  /// Dynamic sizes with the same entry in `size_names` are equal.
  void set_input_shape(const std::string& name, const Extents& shape,
                       const std::vector<std::string>& size_names = {});
  /// A layer or a weight may then supply the value.
  void remove_input(const std::string& name);
  void rename_value(const std::string& from, const std::string& to);
  void rename_layer(std::size_t position, const std::string& name);
  void set_layer(std::size_t position, const Layer& layer);

  /// These change the type that callers give or get, by adding a cast. The layers keep their own types.
  void set_input_type(const std::string& name, DType dtype);
  void set_output_type(const std::string& name, DType dtype);

 private:
  friend struct Access;
  explicit Network(network::Network contents);
  network::Network& edit();
  /// For the changes that leave what has been inferred true.
  network::Network& extend();

  std::shared_ptr<network::Network> contents_;
  std::shared_ptr<network::Inference> inference_;
  std::vector<std::filesystem::path> source_files_;
};

/// Whether kiln knows the operator, or has a plugin of that name. A layer may still be refused for its
/// attributes or inputs.
bool supports_operator(const std::string& op_type, const std::string& domain = "");

}  // namespace kiln
