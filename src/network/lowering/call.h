#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "network/lowering/scope.h"

namespace kiln::network {

/// A layer's outputs.
struct Results : std::vector<Item> {
  using vector::vector;
  Results(Value value) : vector{value} {}
  Results(const std::vector<Value>& values) : vector(values.begin(), values.end()) {}
  Results(std::vector<Item> items) : vector(std::move(items)) {}
};

/// A layer as its operator sees it. Asking for what is missing or of another kind throws Error.
class Call {
 public:
  Call(const Scope& scope, const Layer& layer, std::vector<Item> inputs)
      : scope_(scope), layer_(layer), inputs_(std::move(inputs)) {}

  const Scope& scope() const { return scope_; }
  Frame& frame() const { return scope_.frame(); }
  const Layer& layer() const { return layer_; }
  int opset() const { return layer_.opset; }
  bool wants(int output) const { return output < layer_.outputs.size() && !layer_.outputs[output].empty(); }

  // Inputs.

  const std::vector<Item>& items() const { return inputs_; }
  bool has(int input) const {
    return input < inputs_.size() && !std::holds_alternative<Absent>(inputs_[input]);
  }
  Value operator[](int input) const;
  /// An input of that rank.
  Value ranked(int input, int rank) const;
  /// A null Value for one left out.
  Value optional(int input) const { return has(input) ? (*this)[input] : Value(); }
  /// The inputs from `first` on.
  std::vector<Value> values(int first = 0) const;
  const Sequence& sequence(int input) const;

  /// The contents of an input that must be static.
  Tensor static_tensor(int input, std::string_view what) const;
  i64 static_integer(int input, std::string_view what) const;
  /// A list that later opsets moved from the attribute `name` to an input. Empty if there is neither.
  Extents static_list(int input, std::string_view name) const;
  /// The same, for integers that may depend on sizes or on data.
  Shape offset_list(int input, std::string_view name) const;
  /// An input that holds one size.
  Dim size(int input, i64 most = kMaxExtent) const;

  // Attributes.

  bool has(std::string_view name) const { return find(name) != nullptr; }
  i64 integer(std::string_view name, std::optional<i64> fallback = {}) const;
  bool flag(std::string_view name, bool fallback = false) const { return integer(name, fallback) != 0; }
  double real(std::string_view name, std::optional<double> fallback = {}) const;
  std::optional<double> optional_real(std::string_view name) const;
  std::string text(std::string_view name, std::optional<std::string> fallback = {}) const;
  /// A text that is one of `choices`, the first by default.
  std::string choice(std::string_view name, std::initializer_list<std::string_view> choices) const;
  // Lists that are left out are empty.
  Extents integers(std::string_view name) const;
  std::vector<double> reals(std::string_view name) const;
  std::vector<std::string> texts(std::string_view name) const;
  /// A list of `count` entries, each `fallback` by default.
  Extents integers(std::string_view name, int count, i64 fallback) const;
  /// In 0..rank-1.
  int axis(int rank, std::optional<i64> fallback = {}) const {
    return resolve_axis(integer("axis", fallback), rank);
  }
  DType dtype(std::string_view name, std::optional<DType> fallback = {}) const;
  const Tensor& tensor(std::string_view name) const;
  const Network& network(std::string_view name) const;

 private:
  const Attribute* find(std::string_view name) const;
  template <class T>
  const T& get(std::string_view name) const;

  const Scope& scope_;
  const Layer& layer_;
  std::vector<Item> inputs_;
};

/// Throws Error for anything but a tensor.
Value tensor_in(const Item& item);

}  // namespace kiln::network
