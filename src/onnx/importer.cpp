// From ONNX's protobuf messages to a network. Nothing here knows any operator.
#include <google/protobuf/io/coded_stream.h>

#include <unordered_set>
#include <utility>

#include "base/error.h"
#include "network/importer_module.h"
#include "network/limits.h"
#include "tensors.h"

namespace kiln::network {
namespace {

std::string domain_of(const std::string& domain) { return domain == "ai.onnx" ? "" : domain; }

/// Overloads of a function are functions of different names.
std::string overloaded(const std::string& name, const std::string& overload) {
  return overload.empty() ? name : fmt::format("{}:{}", name, overload);
}

void declare_type(const onnx::TypeProto& type, Declaration& declaration) {
  if (type.has_optional_type() && !declaration.sequence) {
    declaration.optional = true;
    return declare_type(type.optional_type().elem_type(), declaration);
  }
  if (type.has_sequence_type() && !declaration.sequence) {
    declaration.sequence = true;
    return declare_type(type.sequence_type().elem_type(), declaration);
  }
  if (!type.has_tensor_type()) {
    declaration.unrepresentable = "its type is not a tensor, a sequence of tensors or an optional of either";
    return;
  }
  const auto& tensor = type.tensor_type();
  const std::optional<DType> dtype = dtype_of_onnx(tensor.elem_type());
  declaration.dtype = dtype.value_or(DType::F32);
  if (!dtype) declaration.unrepresentable = why_no_dtype(tensor.elem_type());
  if (!tensor.has_shape()) return;
  declaration.shape.emplace();
  for (const auto& dim : tensor.shape().dim()) {
    const bool fixed = dim.has_dim_value() && dim.dim_value() >= 0;
    declaration.shape->push_back({fixed ? dim.dim_value() : Size::kDynamic, dim.dim_param()});
  }
}

Declaration declaration_of(const onnx::ValueInfoProto& info) {
  Declaration declaration{info.name()};
  declare_type(info.type(), declaration);
  return declaration;
}

/// From these opsets on, ONNX's tests give the operator a meaning that PyTorch's own does not have.
int opset_meant_by_pytorch(std::string_view op_type, int opset) {
  return std::min(opset, op_type == "Resize" ? 18 : op_type == "MaxUnpool" ? 21 : opset);
}

/// Converts the graphs of a model or of a function, under the opsets that it imports.
class Importer {
 public:
  Importer(const TensorReader& tensors, const onnx::ModelProto& model)
      : tensors_(tensors), is_from_pytorch_(model.producer_name() == "pytorch") {
    add_opsets(model.opset_import());
  }

  Importer inside(const onnx::FunctionProto& function) const {
    Importer inner = *this;
    inner.add_opsets(function.opset_import());
    return inner;
  }

  Network convert(onnx::GraphProto& graph) const {
    Network network;
    for (onnx::TensorProto& tensor : *graph.mutable_initializer())
      network.weights.push_back({tensor.name(), tensors_.read(tensor)});
    for (onnx::SparseTensorProto& tensor : *graph.mutable_sparse_initializer()) {
      network.weights.push_back({tensor.values().name(), tensors_.read(tensor)});
    }
    std::unordered_set<std::string_view> names;
    for (const Weight& weight : network.weights) names.insert(weight.name);
    for (const onnx::ValueInfoProto& input : graph.input()) {
      if (names.insert(input.name()).second) network.inputs.push_back(declaration_of(input));
    }
    for (const onnx::ValueInfoProto& output : graph.output())
      network.outputs.push_back(declaration_of(output));
    for (onnx::NodeProto& node : *graph.mutable_node()) network.layers.push_back(convert(node));
    return network;
  }

  Function convert(onnx::FunctionProto& proto) const {
    Network body;
    for (const std::string& name : proto.input()) body.inputs.push_back({name});
    for (const std::string& name : proto.output()) body.outputs.push_back({name});
    for (onnx::NodeProto& node : *proto.mutable_node()) body.layers.push_back(convert(node));
    return {domain_of(proto.domain()), overloaded(proto.name(), proto.overload()),
            convert(*proto.mutable_attribute_proto()), std::make_shared<Network>(std::move(body))};
  }

 private:
  void add_opsets(const google::protobuf::RepeatedPtrField<onnx::OperatorSetIdProto>& opsets) {
    for (const auto& opset : opsets) {
      require(std::in_range<int>(opset.version()), "there is no opset {}", opset.version());
      opsets_[domain_of(opset.domain())] = static_cast<int>(opset.version());
    }
  }

  Layer convert(onnx::NodeProto& node) const {
    const std::string domain = domain_of(node.domain());
    require(!domain.empty() || opsets_.contains(domain),
            "it does not say which opset it uses; the file may be cut short");
    const int opset = opsets_.contains(domain) ? opsets_.at(domain) : 1;
    return {
        .name = node.name(),
        .op_type = overloaded(node.op_type(), node.overload()),
        .inputs = {node.input().begin(), node.input().end()},
        .outputs = {node.output().begin(), node.output().end()},
        .attributes = convert(*node.mutable_attribute()),
        .domain = domain,
        .opset = is_from_pytorch_ && domain.empty() ? opset_meant_by_pytorch(node.op_type(), opset) : opset};
  }

  Attributes convert(google::protobuf::RepeatedPtrField<onnx::AttributeProto>& protos) const {
    Attributes attributes;
    for (onnx::AttributeProto& proto : protos) attributes[proto.name()] = convert(proto);
    return attributes;
  }

  Attribute convert(onnx::AttributeProto& proto) const {
    using Proto = onnx::AttributeProto;
    const auto as_attribute = [](const auto& held) { return Attribute(held); };
    if (!proto.ref_attr_name().empty()) return AttributeReference{proto.ref_attr_name()};
    switch (proto.type()) {
      case Proto::INT: return i64{proto.i()};
      case Proto::FLOAT: return double{proto.f()};
      case Proto::STRING: return proto.s();
      case Proto::INTS: return std::vector<i64>(proto.ints().begin(), proto.ints().end());
      case Proto::FLOATS: return std::vector<double>(proto.floats().begin(), proto.floats().end());
      case Proto::STRINGS: return std::vector<std::string>(proto.strings().begin(), proto.strings().end());
      case Proto::TENSOR: return std::visit(as_attribute, tensors_.read(*proto.mutable_t()));
      case Proto::SPARSE_TENSOR:
        return std::visit(as_attribute, tensors_.read(*proto.mutable_sparse_tensor()));
      case Proto::GRAPH: return std::make_shared<Network>(convert(*proto.mutable_g()));
      default:
        return Unrepresentable{
            fmt::format("type {} is not supported", Proto::AttributeType_Name(proto.type()))};
    }
  }

  const TensorReader& tensors_;
  bool is_from_pytorch_;
  std::map<std::string, int> opsets_;
};

onnx::ModelProto parse_model(const OnnxSource& source) {
  const std::string_view bytes = source.bytes;
  require(!bytes.empty(), "{} is empty", source.name);
  if (bytes.starts_with("version https://git-lfs")) {
    throw Error(source.name + " is a Git LFS pointer, not the model itself",
                "run `git lfs pull` in its repository");
  }
  onnx::ModelProto model;
  google::protobuf::io::CodedInputStream stream(reinterpret_cast<const u8*>(bytes.data()),
                                                static_cast<int>(bytes.size()));
  // A nested graph is three messages. One that lies a little too deep is left for lowering to name.
  stream.SetRecursionLimit(3 * 2 * kDeepestNesting);
  if (model.ParseFromCodedStream(&stream) && stream.ConsumedEntireMessage() && model.has_graph())
    return model;
  const bool starts_with_ir_version = bytes.starts_with('\x08');
  fail("{} is {}", source.name,
       starts_with_ir_version ? "not a whole ONNX model: it is cut short, damaged or nested too deeply"
                              : "not an ONNX model");
}

}  // namespace

extern "C" void kiln_import_onnx(const OnnxSource& source, Network& network) {
  onnx::ModelProto model = parse_model(source);
  try {
    const TensorReader tensors(source.folder, source.data_files);
    const Importer importer(tensors, model);
    network = importer.convert(*model.mutable_graph());
    require(!network.outputs.empty(), "it has no outputs");
    for (onnx::FunctionProto& function : *model.mutable_functions()) {
      network.functions.push_back(importer.inside(function).convert(function));
    }
  } catch (const Error& error) {
    fail("{}: {}", source.name, error.cause());
  }
}

}  // namespace kiln::network
