// A model as its author wrote it: plain, editable data in ONNX's vocabulary. Values go by name.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/elements.h"
#include "kiln/tensor.h"

namespace kiln::network {

struct Network;
using NetworkPtr = std::shared_ptr<const Network>;

/// The newest version of ONNX's default operator set that lowering knows.
inline constexpr int kNewestOpset = 27;

/// In a function's body, stands for the calling layer's attribute of that name.
struct AttributeReference {
  std::string name;
};

/// Something that kiln has no representation for, such as a tensor of strings. Using it is refused.
struct Unrepresentable {
  std::string reason;
};

using Attribute =
    std::variant<i64, double, std::string, std::vector<i64>, std::vector<double>, std::vector<std::string>,
                 Tensor, NetworkPtr, AttributeReference, Unrepresentable>;
using Attributes = std::map<std::string, Attribute, std::less<>>;

/// One application of an operator or of a function. An empty name is an input or output left out.
struct Layer {
  std::string name;
  std::string op_type;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  Attributes attributes;
  std::string domain;  ///< empty for ONNX's own operators
  int opset = kNewestOpset;
};

/// A declared size: fixed, or dynamic and perhaps named.
struct Size {
  static constexpr i64 kDynamic = -1;
  i64 extent = kDynamic;
  std::string name;
};

/// An input or output. Lowering infers the outputs' shapes, whatever they declare.
struct Declaration {
  std::string name;
  DType dtype = DType::F32;
  std::optional<std::vector<Size>> shape;  ///< none if even the rank is unknown
  bool sequence = false;                   ///< a list of such tensors
  bool optional = false;                   ///< may be absent
  std::string unrepresentable;             ///< why kiln cannot take it, if so
};

struct Weight {
  std::string name;
  std::variant<Tensor, Unrepresentable> value;
};

/// An operator defined by layers. The body's inputs and outputs have only names.
struct Function {
  std::string domain;
  std::string name;
  Attributes defaults;
  NetworkPtr body;
};

/// Layers may come in any order. A network nested in an attribute also sees the values around it.
struct Network {
  std::vector<Declaration> inputs;  ///< without those that are weights
  std::vector<Declaration> outputs;
  std::vector<Weight> weights;
  std::vector<Layer> layers;
  std::vector<Function> functions;  ///< of the outermost network only
};

/// The element type that ONNX numbers so, as in Cast's `to`; none for strings and complex numbers.
std::optional<DType> dtype_of_onnx(i64 code);
/// The reason to give when there is none.
std::string why_no_dtype(i64 code);
i64 onnx_code_of(DType dtype);

}  // namespace kiln::network
