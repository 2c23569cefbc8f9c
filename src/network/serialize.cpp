// The format is FlexBuffers, FlatBuffers' form without a schema. A struct is a vector of its members in
// order, and a variant its index and its value. Engine files hold it, so both kinds of list may only grow at
// the end; a member that an older file lacks reads as zero or empty.
#include "network/serialize.h"

#include <flatbuffers/flexbuffers.h>

#include "base/error.h"

namespace kiln::network {
namespace {

auto members_of(AttributeReference& x) { return std::tie(x.name); }
auto members_of(Unrepresentable& x) { return std::tie(x.reason); }
auto members_of(Size& x) { return std::tie(x.extent, x.name); }
auto members_of(Weight& x) { return std::tie(x.name, x.value); }
auto members_of(Function& x) { return std::tie(x.domain, x.name, x.defaults, x.body); }
auto members_of(Network& x) { return std::tie(x.inputs, x.outputs, x.weights, x.layers, x.functions); }
auto members_of(Declaration& x) {
  return std::tie(x.name, x.dtype, x.shape, x.sequence, x.optional, x.unrepresentable);
}
auto members_of(Layer& x) {
  return std::tie(x.name, x.op_type, x.inputs, x.outputs, x.attributes, x.domain, x.opset);
}

template <class T>
concept Struct = requires(T& x) { members_of(x); };

class Writer {
 public:
  explicit Writer(std::vector<Tensor>& tensors) : tensors_(tensors) {}

  std::string finish() {
    out_.Finish();
    return {out_.GetBuffer().begin(), out_.GetBuffer().end()};
  }

  void write(std::integral auto x) { out_.Int(x); }
  void write(double x) { out_.Double(x); }
  void write(const std::string& x) { out_.String(x); }
  void write(DType x) { write(onnx_code_of(x)); }
  void write(const NetworkPtr& x) { write(*x); }
  void write(const Tensor& x) {
    write(tensors_.size());
    tensors_.push_back(x);
  }
  void write(const Attributes& x) {
    out_.Vector([&] {
      for (const auto& [name, value] : x) write_all(name, value);
    });
  }
  template <class T>
  void write(const std::vector<T>& x) {
    out_.Vector([&] {
      for (const T& element : x) write(element);
    });
  }
  template <class T>
  void write(const std::optional<T>& x) {
    x ? write(*x) : out_.Null();
  }
  template <class... T>
  void write(const std::variant<T...>& x) {
    std::visit([&](const auto& held) { write_all(x.index(), held); }, x);
  }
  template <Struct T>
  void write(const T& x) {
    std::apply([&](const auto&... members) { write_all(members...); }, members_of(const_cast<T&>(x)));
  }

 private:
  void write_all(const auto&... parts) {
    out_.Vector([&] { (write(parts), ...); });
  }

  flexbuffers::Builder out_{1024, flexbuffers::BUILDER_FLAG_SHARE_STRINGS};
  std::vector<Tensor>& tensors_;
};

void require_intact(bool intact) { require(intact, "the stored network is damaged"); }

class Reader {
 public:
  using Source = flexbuffers::Reference;

  explicit Reader(const std::vector<Tensor>& tensors) : tensors_(tensors) {}

  template <std::integral T>
  void read(Source from, T& x) const {
    x = static_cast<T>(from.AsInt64());
  }
  static void read(Source from, double& x) { x = from.AsDouble(); }
  static void read(Source from, std::string& x) { x = from.AsString().str(); }
  static void read(Source from, DType& x) {
    const std::optional<DType> dtype = dtype_of_onnx(from.AsInt64());
    require_intact(dtype.has_value());
    x = *dtype;
  }
  void read(Source from, NetworkPtr& x) const {
    Network network;
    read(from, network);
    x = std::make_shared<Network>(std::move(network));
  }
  void read(Source from, Tensor& x) const {
    require_intact(from.AsUInt64() < tensors_.size());
    x = tensors_[from.AsUInt64()];
  }
  void read(Source from, Attributes& x) const {
    const flexbuffers::Vector entries = from.AsVector();
    for (std::size_t i = 0; i < entries.size(); ++i)
      read(entries[i].AsVector()[1], x[entries[i].AsVector()[0].AsString().str()]);
  }
  template <class T>
  void read(Source from, std::vector<T>& x) const {
    x.resize(from.AsVector().size());
    for (std::size_t i = 0; i < x.size(); ++i) read(from.AsVector()[i], x[i]);
  }
  template <class T>
  void read(Source from, std::optional<T>& x) const {
    if (!from.IsNull()) read(from, x.emplace());
  }
  template <class... T>
  void read(Source from, std::variant<T...>& x) const {
    const u64 held = from.AsVector()[0].AsUInt64();
    u64 index = 0;
    require_intact(((index++ == held && (read(from.AsVector()[1], x.template emplace<T>()), true)) || ...));
  }
  void read(Source from, Struct auto& x) const {
    std::size_t index = 0;
    std::apply([&](auto&... members) { (read(from.AsVector()[index++], members), ...); }, members_of(x));
  }

 private:
  const std::vector<Tensor>& tensors_;
};

}  // namespace

std::string serialize(const Network& network, std::vector<Tensor>& tensors) {
  Writer writer(tensors);
  writer.write(network);
  return writer.finish();
}

Network deserialize(std::string_view bytes, const std::vector<Tensor>& tensors) {
  constexpr std::size_t kDeepest = 1024;
  const std::vector<std::uint8_t> aligned(bytes.begin(), bytes.end());
  // With a record of what it has seen, the verifier would count each repeated string as a level of nesting.
  require_intact(
      flexbuffers::Verifier(aligned.data(), aligned.size(), nullptr, true, kDeepest).VerifyBuffer());
  Network network;
  Reader(tensors).read(flexbuffers::GetRoot(aligned), network);
  return network;
}

}  // namespace kiln::network
