#include "compiler/placement.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/parallel.h"
#include "compiler/index_map.h"
#include "ir/builder.h"

namespace kiln {
namespace {

Layout row_major(Value value) { return {axis_range(0, value.rank())}; }

Extents anchor_order(const Node& anchor, const FusionPolicy& policy) {
  const Extents order = policy.result_order(anchor);
  return order.empty() && !policy.takes_epilogue(anchor) ? row_major(anchor.result()).order : order;
}

}  // namespace

Placement::Placement(const Boundaries& boundaries, const FusionPolicy& policy)
    : boundaries_(boundaries), policy_(policy), orders_(boundaries.graph, [&](const Node& anchor) {
        return anchor_order(*boundaries.originals.at(&anchor), policy);
      }) {
  for (const auto& node : boundaries.graph.nodes()) {
    if (!node->attrs.has("defines")) continue;
    for (const Dim& symbol : node->attrs.dims("defines")) symbol_definers_.emplace(symbol, node->id);
  }
  place_ports();
}

void Placement::place_ports() {
  const auto add_buffer = [&](Value value, Buffer::Role role, int port, Tensor constant = {}) {
    Strided array = row_major(value).place(value.shape());
    array.buffer = static_cast<int>(buffers_.size());
    buffers_.push_back({role, value.dtype(), value.size(), port, std::move(constant)});
    return array;
  };
  const Graph& graph = boundaries_.graph;
  for (int port = 0; port < graph.inputs().size(); ++port) {
    const Value input = graph.inputs()[port].value;
    homes_.emplace(input, Home{add_buffer(input, Buffer::Role::Input, port), false});
  }
  for (int port = 0; port < graph.outputs().size(); ++port) {
    const Value copy = graph.outputs()[port].value;
    place_copy(*copy.node, add_buffer(copy, Buffer::Role::Output, port), true);
  }
  for (const auto& node : graph.nodes()) {
    if (!node->is(ops::kConstant)) continue;
    const Strided array = add_buffer(node->result(), Buffer::Role::Constant, -1, node->attrs.tensor("value"));
    homes_.emplace(node->result(), Home{array, false});
  }
}

const Home* Placement::home(Value value) const {
  const auto found = homes_.find(value);
  return found == homes_.end() ? nullptr : &found->second;
}

void Placement::allocate(Value value, const Layout& layout) {
  Strided array = layout.place(value.shape());
  array.buffer = static_cast<int>(buffers_.size());
  buffers_.push_back({Buffer::Role::Temporary, value.dtype(), layout.size(value.shape())});
  homes_.emplace(value, Home{std::move(array), true});
}

void Placement::store(Value value) {
  find_in_place(value);
  if (!home(value)) allocate(value, {orders_.of(value)});
}

Value Placement::base_of(Value view) const {
  while (!home(view) && is_simple_view(*view.node)) view = view.node->inputs[0];
  return view;
}

bool Placement::accepts(const Node& copy, Value base, const Strided& base_array) const {
  const std::optional<Strided> array = view_as_array(copy.inputs[0], base, base_array);
  return array && std::ranges::all_of(boundaries_.needs.at(&copy), [&](const OperandNeed& need) {
           return need.accepts && need.accepts(*array);
         });
}

void Placement::satisfy(const Node& copy) {
  const Value operand = copy.inputs[0];
  const OperandNeed& need = boundaries_.needs.at(&copy).front();
  const Layout wanted{need.order, need.pitch_multiple};
  const Value base = base_of(operand);
  const auto acceptable = [&](const Strided& base_array) { return accepts(copy, base, base_array); };
  find_in_place(base);
  if (is_rigid(base)) store(base);
  if (!home(base)) {
    std::vector<Layout> choices{
        {orders_.of(base)}, {orders_.of(base), wanted.pitch_multiple}, row_major(base)};
    if (base.rank() == operand.rank())
      choices.insert(choices.begin() + (orders_.of(base) == wanted.order ? 0 : 1), wanted);
    const auto choice = std::ranges::find_if(
        choices, [&](const Layout& layout) { return acceptable(layout.place(base.shape())); });
    if (choice != choices.end()) allocate(base, *choice);
  }
  if (home(base) && acceptable(home(base)->array)) {
    homes_.emplace(copy.result(), Home{view_as_array(operand, base, home(base)->array).value(), false});
    return;
  }
  if (base.made_by(ops::kConstant) && repack(copy.result(), base, wanted)) return;
  if (home(operand)) {
    allocate(copy.result(), wanted);
  } else {  // its other readers then find it stored too
    allocate(operand, wanted);
    homes_.emplace(copy.result(), Home{home(operand)->array, false});
  }
}

bool Placement::repack(Value view, Value weights, const Layout& layout) {
  const std::optional<Strided> from = view_as_array(view.node->inputs[0], weights, home(weights)->array);
  if (!from || !is_static(view.shape()) || !is_static(from->strides) || !from->offset.is_static())
    return false;
  allocate(view, layout);
  Home& packed = homes_.at(view);
  packed.computed = false;
  Buffer& buffer = buffers_[packed.array.buffer];
  buffer.role = Buffer::Role::Constant;
  buffer.constant = Tensor(buffer.dtype, {buffer.size.value()});
  repacks_.push_back({evaluate(view.shape()),
                      {weights.node->attrs.tensor("value"), evaluate(from->strides), from->offset.value()},
                      {buffer.constant, evaluate(packed.array.strides)}});
  return true;
}

void Placement::fill_repacked_weights() const {
  parallel_jobs(std::ssize(repacks_), [&](i64 i) {
    const auto& [shape, from, to] = repacks_[i];
    if (to.tensor.size() != product(to_shape(shape))) std::memset(to.tensor.data(), 0, to.tensor.bytes());
    reference::strided_copy(shape, from, to);
  });
}

void Placement::place_parts(const Node& concat) {
  store(concat.result());
  Home& whole = homes_.at(concat.result());
  Strided array = whole.array;
  const bool needs_writing = std::exchange(whole.computed, false);
  const i64 axis = concat.attrs.integer("axis");
  for (const Value part : concat.inputs) {
    if (needs_writing) place_copy(*part.node, array, false);
    array.offset += array.strides[axis] * part.dim(axis);
  }
}

void Placement::place_copy(const Node& copy, const Strided& array, bool whole_buffer) {
  const Value source = copy.inputs[0];
  const OpClass op_class = source.node->op->op_class;
  const bool fits = !is_rigid(source) || (whole_buffer && orders_.of(source) == row_major(source).order);
  const bool direct = !home(source) && op_class != OpClass::Source && op_class != OpClass::Control && fits &&
                      sizes_known_before(*source.node, buffers_[array.buffer].size);
  if (direct) homes_.emplace(source, Home{array, true});
  homes_.emplace(copy.result(), Home{array, !direct});
}

void Placement::find_in_place(Value value) {
  if (home(value) || !boundaries_.in_place_concats.contains(value.node)) return;
  const i64 axis = value.node->attrs.integer("axis");
  const Home* first = home(value.node->inputs[0].node->inputs[0]);
  if (!first) return;
  Dim offset = first->array.offset;
  for (const Value copy : value.node->inputs) {
    const Home* part = home(copy.node->inputs[0]);
    if (!part || part->array.buffer != first->array.buffer || part->array.strides != first->array.strides ||
        part->array.offset != offset) {
      return;
    }
    offset += part->array.strides[axis] * copy.dim(axis);
  }
  homes_.emplace(value, Home{first->array, false});
}

bool Placement::is_rigid(Value value) const {
  const auto original = boundaries_.originals.find(value.node);
  return original != boundaries_.originals.end() &&
         !(is_anchor(*value.node) && policy_.takes_epilogue(*original->second));
}

bool Placement::sizes_known_before(const Node& node, const Dim& size) const {
  return std::ranges::all_of(size.symbols(), [&](const Dim& symbol) {
    const auto definer = symbol_definers_.find(symbol);
    return definer == symbol_definers_.end() || definer->second < node.id;
  });
}

}  // namespace kiln
