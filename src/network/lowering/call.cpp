#include "network/lowering/call.h"

#include <algorithm>

namespace kiln::network {

Value tensor_in(const Item& item) {
  const auto* value = std::get_if<Value>(&item);
  if (value == nullptr)
    fail("expected a tensor, not {}", std::holds_alternative<Absent>(item) ? "nothing" : "a sequence");
  return *value;
}

Value Call::operator[](int input) const {
  require(has(input), "input {} is missing", input);
  return tensor_in(inputs_[input]);
}

Value Call::ranked(int input, int rank) const {
  const Value value = (*this)[input];
  require(value.rank() == rank, "input {} must have rank {}, but its shape is {}", input, rank,
          value.shape());
  return value;
}

std::vector<Value> Call::values(int first) const {
  std::vector<Value> values{(*this)[first]};
  for (int i = first + 1; i < inputs_.size(); ++i) values.push_back((*this)[i]);
  return values;
}

const Sequence& Call::sequence(int input) const {
  require(has(input) && std::holds_alternative<Sequence>(inputs_[input]), "input {} must be a sequence",
          input);
  return std::get<Sequence>(inputs_[input]);
}

Tensor Call::static_tensor(int input, std::string_view what) const {
  return frame().static_tensor((*this)[input], fmt::format("'{}'", what));
}

i64 Call::static_integer(int input, std::string_view what) const {
  const Extents values = static_tensor(input, what).to_integers();
  require(values.size() == 1, "'{}' must be one number, not {}", what, values);
  return values[0];
}

Extents Call::static_list(int input, std::string_view name) const {
  return has(input) ? static_tensor(input, name).to_integers() : integers(name);
}

Shape Call::offset_list(int input, std::string_view name) const {
  return has(input) ? frame().offsets((*this)[input]) : to_shape(integers(name));
}

Dim Call::size(int input, i64 most) const {
  return frame().sizes(frame().builder().reshape((*this)[input], {}), most)[0];
}

const Attribute* Call::find(std::string_view name) const {
  const auto found = layer_.attributes.find(name);
  return found == layer_.attributes.end() ? nullptr : scope_.resolve(found->second);
}

template <class T>
const T& Call::get(std::string_view name) const {
  const Attribute* attribute = find(name);
  if (const auto* other = std::get_if<Unrepresentable>(attribute))
    refuse("attribute '{}': {}", name, other->reason);
  const T* value = std::get_if<T>(attribute);
  if (value == nullptr) fail("attribute '{}' is {}", name, attribute ? "of the wrong type" : "missing");
  return *value;
}

i64 Call::integer(std::string_view name, std::optional<i64> fallback) const {
  return fallback && !has(name) ? *fallback : get<i64>(name);
}

double Call::real(std::string_view name, std::optional<double> fallback) const {
  return fallback && !has(name) ? *fallback : get<double>(name);
}

std::optional<double> Call::optional_real(std::string_view name) const {
  return has(name) ? std::optional(real(name)) : std::nullopt;
}

std::string Call::text(std::string_view name, std::optional<std::string> fallback) const {
  return fallback && !has(name) ? *fallback : get<std::string>(name);
}

std::string Call::choice(std::string_view name, std::initializer_list<std::string_view> choices) const {
  std::string chosen = text(name, std::string(*choices.begin()));
  if (std::ranges::count(choices, chosen) == 0)
    refuse("{} '{}' is none of {}", name, chosen, fmt::to_string(fmt::join(choices, ", ")));
  return chosen;
}

Extents Call::integers(std::string_view name) const { return has(name) ? get<Extents>(name) : Extents(); }

std::vector<double> Call::reals(std::string_view name) const {
  return has(name) ? get<std::vector<double>>(name) : std::vector<double>();
}

std::vector<std::string> Call::texts(std::string_view name) const {
  return has(name) ? get<std::vector<std::string>>(name) : std::vector<std::string>();
}

Extents Call::integers(std::string_view name, int count, i64 fallback) const {
  Extents values = integers(name);
  if (values.empty()) values.assign(count, fallback);
  require(values.size() == count, "'{}' must have {} entries, but is {}", name, count, values);
  return values;
}

DType Call::dtype(std::string_view name, std::optional<DType> fallback) const {
  const i64 code = integer(name, fallback ? std::optional<i64>(0) : std::nullopt);
  if (code == 0 && fallback) return *fallback;
  const std::optional<DType> dtype = dtype_of_onnx(code);
  if (!dtype) refuse("attribute '{}': {}", name, why_no_dtype(code));
  return *dtype;
}

const Tensor& Call::tensor(std::string_view name) const { return get<Tensor>(name); }
const Network& Call::network(std::string_view name) const { return *get<NetworkPtr>(name); }

}  // namespace kiln::network
