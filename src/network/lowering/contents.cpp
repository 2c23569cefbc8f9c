#include "network/lowering/contents.h"

#include <algorithm>
#include <set>

#include "ir/ops.h"
#include "reference/interpreter.h"

namespace kiln::network {
namespace {

/// What is spent on a constant that arithmetic on sizes merely might need.
constexpr i64 kCasualBudget = 4096;
constexpr i64 kUnaffordable = i64{1} << 40;

bool is_trackable(const Type& type) {
  constexpr DType kTypes[] = {DType::Bool, DType::I32, DType::I64, DType::F32, DType::F64};
  return std::ranges::find(kTypes, type.dtype) != std::end(kTypes) && is_static(type.shape) &&
         std::ranges::all_of(type.shape,
                             [](const Dim& dim) { return dim.value() <= kMostTrackedElements; }) &&
         product(type.shape).value() <= kMostTrackedElements;
}

Extents index_at(i64 position, const Extents& shape) {
  Extents index(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0; position /= shape[axis])
    index[axis] = position % shape[axis];
  return index;
}

/// None if the index lies outside.
std::optional<i64> position_of(const Extents& index, const Shape& shape) {
  i64 position = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (index[axis] < 0 || index[axis] >= shape[axis].value()) return std::nullopt;
    position = position * shape[axis].value() + index[axis];
  }
  return position;
}

/// The operand that a view's element at `index` comes from. Turns `index` into the index there.
int trace_view(const Node& view, Extents& index) {
  const Value x = view.inputs[0];
  if (view.is(ops::kConcat)) {
    const i64 axis = view.attrs.integer("axis");
    int part = 0;
    while (index[axis] >= view.inputs[part].dim(axis).value())
      index[axis] -= view.inputs[part++].dim(axis).value();
    return part;
  }
  const Extents outer = index;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const auto setting = [&](std::string_view name) { return view.attrs.dims(name)[axis].value(); };
    if (view.is(ops::kTranspose)) index[setting("perm")] = outer[axis];
    if (view.is(ops::kSlice)) index[axis] = setting("starts") + outer[axis] * setting("steps");
    if (view.is(ops::kBroadcast) && x.dim(axis) == 1) index[axis] = 0;
    if (view.is(ops::kPad)) index[axis] -= setting("before");
  }
  if (!view.is(ops::kPad) || position_of(index, x.shape())) return 0;
  index.clear();
  return 1;
}

bool has_static_dims(const Node& node) {
  bool all = true;
  for_each_dim(node, [&](const Dim& dim) { all = all && dim.is_static(); });
  return all;
}

std::optional<i64> static_integer(const Element& element) {
  if (!element.known || !element.known->is_whole() || !element.known->numerator.is_static())
    return std::nullopt;
  return element.known->numerator.value();
}

}  // namespace

Contents::Knowledge& Contents::of(Value value) {
  while (nodes_.size() <= value.node->id) nodes_.push_back(study(*graph_.nodes()[nodes_.size()]));
  return nodes_[value.node->id];
}

Contents::Knowledge Contents::study(const Node& node) {
  if (node.is(ops::kConstant)) return {.constant = true, .tensors = {node.attrs.tensor("value")}};
  if (node.is(ops::kInput) || node.op->op_class == OpClass::Control) return {};
  if (std::ranges::all_of(node.inputs, [&](Value input) { return is_constant(input); }) &&
      has_static_dims(node)) {
    i64 cost = node.result().size().value() + 1;
    for (const Value input : node.inputs)
      cost = std::min(cost + of(input).cost + input.size().value(), kUnaffordable);
    return {.constant = true, .cost = cost};
  }
  const bool trackable = node.types.size() == 1 && is_trackable(node.types[0]) &&
                         std::ranges::all_of(node.inputs, is_trackable, &Value::type);
  return trackable ? Knowledge{.elements = track(node)} : Knowledge();
}

bool Contents::is_constant(Value value) { return of(value).constant; }

std::optional<Tensor> Contents::constant(Value value, i64 budget) {
  if (!is_constant(value) || of(value).cost > budget) return std::nullopt;
  if (of(value).cost > 0) evaluate(*value.node);
  return of(value).tensors[value.index];
}

void Contents::evaluate(const Node& node) {
  std::set<int> missing{node.id};
  for (auto id = missing.rbegin(); id != missing.rend(); ++id) {
    for (const Value input : graph_.nodes()[*id]->inputs) {
      if (of(input).cost > 0) missing.insert(input.node->id);
    }
  }
  Bindings none;
  for (const int id : missing) {
    const Node& step = *graph_.nodes()[id];
    std::vector<Tensor> operands;
    for (const Value input : step.inputs) operands.push_back(of(input).tensors[input.index]);
    nodes_[id].tensors = reference::evaluate_node(step, operands, none);
    nodes_[id].cost = 0;
  }
}

std::vector<Element> Contents::elements(Value value) {
  if (!of(value).elements.empty()) return of(value).elements;
  std::vector<Element> elements(value.size().value());
  for (i64 i = 0; i < elements.size(); ++i) elements[i] = {.source = value, .position = i};
  if (const std::optional<Tensor> tensor = constant(value, kCasualBudget)) {
    auto element = elements.begin();
    if (is_float(value.dtype())) {
      for (const double number : tensor->to_doubles()) element++->known = Fraction::of(number);
    } else {
      for (const i64 number : tensor->to_integers()) element++->known = Fraction{number};
    }
  }
  return elements;
}

std::optional<Shape> Contents::integers(Value value) {
  if (!is_trackable(value.type())) return std::nullopt;
  Shape integers;
  for (const Element& element : elements(value)) {
    if (!element.known || !element.known->is_whole()) return std::nullopt;
    integers.push_back(element.known->numerator);
  }
  return integers;
}

void Contents::assume(Value value, const Shape& integers) {
  for (const Dim& integer : integers) of(value).elements.push_back({Fraction{integer}});
}

std::vector<Element> Contents::track(const Node& node) {
  if (node.is(ops::kDims)) {
    std::vector<Element> elements;
    for (const Dim& dim : node.attrs.dims("values")) elements.push_back({Fraction{dim}});
    return elements;
  }
  if (!has_static_dims(node)) return {};
  switch (node.op->op_class) {
    case OpClass::Elementwise: return track_arithmetic(node);
    case OpClass::Reduce: return track_reduction(node);
    case OpClass::Gather: return track_gather(node);
    case OpClass::View: return track_view(node);
    default: return {};
  }
}

std::vector<Element> Contents::track_arithmetic(const Node& node) {
  const Value first = node.inputs[0];
  const DType dtype = node.types[0].dtype;
  if (node.is(ops::kCast) && first.dtype() == DType::I32 && dtype == DType::I64) return elements(first);
  if (std::ranges::all_of(node.inputs, [&](Value input) { return of(input).elements.empty(); })) return {};

  std::vector<std::vector<Element>> inputs;
  for (const Value input : node.inputs) inputs.push_back(elements(input));
  std::vector<Element> results;
  for (i64 i = 0; i < inputs[0].size(); ++i) {
    std::vector<Fraction> operands;
    for (const std::vector<Element>& input : inputs) {
      if (input[i].known) operands.push_back(*input[i].known);
    }
    results.push_back({.source = node.result(), .position = i});
    if (operands.size() == inputs.size())
      results[i].known = apply_exactly(node.op->scalar, operands, dtype, sizes_);
  }
  return results;
}

std::vector<Element> Contents::track_reduction(const Node& node) {
  if (node.result().size() != 1) return {};
  std::optional<Fraction> total;
  for (const Element& element : elements(node.inputs[0])) {
    if (!element.known) return {};
    total = total ? apply_exactly(combiner_of(node), {{*total, *element.known}}, node.types[0].dtype, sizes_)
                  : element.known;
    if (!total) return {};
  }
  return {{total, node.result()}};
}

std::vector<Element> Contents::track_gather(const Node& node) {
  std::vector<Extents> indices(node.result().size().value());
  for (const Value operand : std::span(node.inputs).subspan(1)) {
    auto index = indices.begin();
    for (const Element& element : elements(operand)) index++->push_back(static_integer(element).value_or(-1));
  }
  const std::vector<Element> data = elements(node.inputs[0]);
  std::vector<Element> results;
  for (const Extents& index : indices) {
    const std::optional<i64> position = position_of(index, node.inputs[0].shape());
    if (!position) return {};
    results.push_back(data[*position]);
  }
  return results;
}

std::vector<Element> Contents::track_view(const Node& node) {
  if (node.is(ops::kReshape)) return elements(node.inputs[0]);
  std::vector<std::vector<Element>> inputs;
  for (const Value input : node.inputs) inputs.push_back(elements(input));
  const Extents shape = kiln::evaluate(node.types[0].shape);
  std::vector<Element> results(node.result().size().value());
  for (i64 i = 0; i < results.size(); ++i) {
    Extents index = index_at(i, shape);
    const int operand = trace_view(node, index);
    results[i] = inputs[operand][position_of(index, node.inputs[operand].shape()).value()];
  }
  return results;
}

}  // namespace kiln::network
