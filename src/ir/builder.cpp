// Adding nodes, symbols, sources and elementwise ops. The other Builder methods are in builder_*.cpp.
#include "ir/builder.h"

#include <algorithm>
#include <cctype>
#include <numeric>
#include <unordered_set>
#include <utility>

#include "base/hash.h"

namespace kiln {
namespace {

constexpr std::size_t kMostNodes = 1'000'000;

u64 hash_of(const Node& node) {
  u64 hash = hash_combine(hash_text(node.op->name), node.attrs.hash());
  for (const Value input : node.inputs) hash = hash_combine(hash, std::hash<Value>()(input));
  return hash;
}

bool computes_the_same(const Node& a, const Node& b) {
  return a.op == b.op && a.inputs == b.inputs && a.narrowed == b.narrowed && a.attrs == b.attrs;
}

/// The limit is a Tensor's, and leaves room for sums of elements or bytes.
void require_possible(const Shape& shape) {
  double least_elements = 1;
  for (const Dim& dim : shape) {
    require(dim.bounds().high >= 0, "shape {} has a negative size", shape);
    least_elements *= static_cast<double>(std::max<i64>(dim.bounds().low, 1));
  }
  require(least_elements < 0x1p56, "shape {} is too large", shape);
}

bool is_narrow_float(const Type& type) { return is_float(type.dtype) && bits_of(type.dtype) < 32; }

}  // namespace

Extents axis_range(i64 first, i64 end) {
  Extents axes(std::max<i64>(end - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Builder::Builder(Graph& graph, Builder* outer) : graph_(graph), outer_(outer) {
  if (outer) origin_ = outer->origin_;
}

Builder::Scope::Scope(Builder& builder, Origin origin, bool narrowed)
    : builder_(builder),
      outer_origin_(std::exchange(builder.origin_, std::move(origin))),
      outer_narrowed_(std::exchange(builder.narrowed_, narrowed)) {}

Builder::Scope::~Scope() {
  builder_.origin_ = std::move(outer_origin_);
  builder_.narrowed_ = outer_narrowed_;
}

const Node& Builder::append(Node node) {
  require(graph_.nodes_.size() < kMostNodes, "the graph is beyond kiln's limit of {} operations", kMostNodes);
  node.id = static_cast<int>(graph_.nodes_.size());
  node.origin = origin_;
  if (node.is(ops::kInput) || node.attrs.has("defines")) {
    for_each_dim(node, [&](const Dim& dim) {
      if (const Atom* symbol = dim.as_symbol()) symbol_names().emplace(symbol->name, 0);
    });
  }
  return *graph_.nodes_.emplace_back(std::make_unique<Node>(std::move(node)));
}

Value Builder::input(std::string name, Type type) {
  Attrs attrs{{"name", name}, {"dtype", type.dtype}, {"shape", type.shape}};
  const Value value = append({&ops::kInput, {}, std::move(attrs), {std::move(type)}}).result();
  graph_.inputs_.push_back({std::move(name), value});
  return value;
}

void Builder::output(std::string name, Value value) { graph_.outputs_.push_back({std::move(name), value}); }

const Node& Builder::emit(const OpDef& op, std::vector<Value> inputs, Attrs attrs) {
  for (const Value input : inputs) {
    ensure(
        input && input.node->id < graph_.nodes_.size() && graph_.nodes_[input.node->id].get() == input.node,
        "an operand of {} is missing or belongs to another graph", op.name);
  }
  Node node{&op, std::move(inputs), std::move(attrs)};
  node.types = op.infer(node);
  for (const Type& type : node.types) require_possible(type.shape);
  if (node.is(ops::kInput)) return *input(node.attrs.text("name"), node.types[0]).node;
  node.narrowed = narrowed_ && std::ranges::any_of(node.types, is_narrow_float);

  const u64 hash = hash_of(node);
  for (auto [known, end] = nodes_by_hash_.equal_range(hash); known != end; ++known) {
    if (computes_the_same(*known->second, node)) return *known->second;
  }
  return *nodes_by_hash_.emplace(hash, &append(std::move(node)))->second;
}

const Node& Builder::copy(const Node& node, std::vector<Value> inputs) {
  const Scope scope(*this, node);
  return emit(*node.op, std::move(inputs), node.attrs);
}

void Builder::add_origin(Value value, const Origin& origin) {
  merge_origin(graph_.nodes_[value.node->id]->origin, origin);
}

std::unordered_map<std::string, int>& Builder::symbol_names() {
  return outer_ ? outer_->symbol_names() : symbol_names_;
}

Dim Builder::new_symbol(std::string_view hint, Bounds bounds) {
  std::string stem(hint);
  std::ranges::replace_if(stem, [](unsigned char c) { return c > 127 || !std::isalnum(c); }, '_');
  if (stem.empty() || std::isdigit(stem.front())) stem.insert(0, "s");
  std::string name = stem;
  while (!symbol_names().emplace(name, 0).second) name = fmt::format("{}_{}", stem, ++symbol_names()[stem]);
  return Dim::symbol(name, bounds);
}

void Builder::reserve_symbols(const Graph& graph) {
  std::unordered_set<Dim> seen;
  for (const auto& node : graph.nodes()) {
    for_each_dim(*node, [&](const Dim& dim) {
      if (dim.is_static() || !seen.insert(dim).second) return;
      for (const Dim& symbol : dim.symbols()) symbol_names().emplace(symbol.as_symbol()->name, 0);
    });
  }
}

void Builder::check(const Dim& condition, std::string message, Shape values) {
  if (condition.bounds().low > 0) return;
  Attrs attrs{{"condition", condition}, {"message", std::move(message)}, {"values", values}};
  if (condition == 0 && is_static(values)) throw failed_check({&ops::kCheck, {}, attrs}, {});
  emit(ops::kCheck, {}, std::move(attrs));
}

Shape Builder::bind(Value sizes, Bounds bounds) {
  const auto known = bound_values_.find(sizes);
  if (known != bound_values_.end() &&
      std::ranges::all_of(known->second, [&](const Dim& dim) { return dim.bounds() == bounds; })) {
    return known->second;
  }
  Shape symbols;
  for (i64 i = 0; i < sizes.size().value(); ++i) symbols.push_back(new_symbol("size", bounds));
  if (!is_static(symbols)) emit(ops::kBind, {cast(sizes, DType::I64)}, {{"defines", symbols}});
  return bound_values_[sizes] = symbols;
}

Value Builder::constant(Tensor value, std::string name) {
  Attrs attrs{{"value", std::move(value)}};
  if (!name.empty()) attrs.set({"name", std::move(name)});
  return emit(ops::kConstant, {}, std::move(attrs)).result();
}

Value Builder::scalar(double value, DType dtype) { return constant(Tensor::of(dtype, {}, {value})); }

Value Builder::full(const Shape& shape, double value, DType dtype) {
  return broadcast_to(scalar(value, dtype), shape);
}

Value Builder::dims(Shape values, Shape shape) {
  if (is_static(values)) return constant(Tensor::of_integers(DType::I64, evaluate(shape), evaluate(values)));
  return emit(ops::kDims, {}, {{"values", std::move(values)}, {"shape", std::move(shape)}}).result();
}

Value Builder::iota(Shape shape, i64 axis) {
  const int resolved = resolve_axis(axis, static_cast<int>(shape.size()));
  return emit(ops::kIota, {}, {{"shape", std::move(shape)}, {"axis", resolved}}).result();
}

Value Builder::materialize(const Operand& operand, DType dtype) {
  if (const auto* value = std::get_if<Value>(&operand)) return *value;
  if (const auto* number = std::get_if<double>(&operand)) return scalar(*number, dtype);
  const Dim& size = std::get<Dim>(operand);
  return size.is_static() ? constant(Tensor::of_integers(dtype, {}, {size.value()})) : cast(dim(size), dtype);
}

Value Builder::elementwise(const OpDef& op, const std::vector<Operand>& operands) {
  const auto typed =
      std::find_if(operands.begin() + (&op == &ops::kSelect ? 1 : 0), operands.end(),
                   [](const Operand& operand) { return std::holds_alternative<Value>(operand); });
  ensure(typed != operands.end(), "no operand of {} has a type", op.name);
  std::vector<Value> values;
  values.reserve(operands.size());
  for (const Operand& operand : operands)
    values.push_back(materialize(operand, std::get<Value>(*typed).dtype()));
  return emit(op, broadcast_together(std::move(values))).result();
}

Value Builder::select(Value condition, const Operand& yes, const Operand& no) {
  return elementwise(ops::kSelect, {condition, yes, no});
}

Value Builder::cast(Value x, DType dtype) {
  return x.dtype() == dtype ? x : emit(ops::kCast, {x}, {{"dtype", dtype}}).result();
}

Value Builder::bitcast(Value x, DType dtype) {
  return x.dtype() == dtype ? x : emit(ops::kBitcast, {x}, {{"dtype", dtype}}).result();
}

}  // namespace kiln
