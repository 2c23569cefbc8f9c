#include "network/lowering/frame.h"

#include <algorithm>
#include <utility>

#include "network/limits.h"
#include "network/lowering/tracer.h"

namespace kiln::network {
namespace {

/// What the interpreter may spend on a constant that lowering cannot do without.
constexpr i64 kDemandBudget = i64{1} << 26;

}  // namespace

Frame::Frame(Frame* outer)
    : outer_(outer), builder_(*graph_, outer ? &outer->builder_ : nullptr), contents_(*graph_) {
  if (outer) contents_.sizes() = outer->contents_.sizes();
}

i64 Frame::take_node_count() {
  const i64 count = std::ssize(graph_->nodes());
  return count - std::exchange(counted_nodes_, count);
}

std::shared_ptr<Graph> Frame::finish() {
  graph_->remove_dead_nodes();
  return graph_;
}

Value Frame::capture(const Frame& owner, Value value) {
  if (&owner == this) return value;
  value = outer_->capture(owner, value);
  Value& inner = captures_[value];
  if (inner) return inner;
  if (value.made_by(ops::kConstant)) return inner = builder_.copy(*value.node, {}).result();
  if (const std::optional<Shape> known = outer_->contents_.integers(value)) {
    return inner = builder_.cast(builder_.dims(*known, value.shape()), value.dtype());
  }
  arguments_.push_back(value);
  return inner = builder_.input(fmt::format("argument{}", arguments_.size() - 1), value.type());
}

Value Frame::add_trip() { return trip_ = builder_.input("trip", {DType::I64, {}}); }

std::vector<Value> Frame::trips() {
  std::vector<Value> trips;
  for (const Frame* frame = this; frame != nullptr; frame = frame->outer_) {
    if (frame->trip_) trips.push_back(capture(*frame, frame->trip_));
  }
  return trips;
}

Value Frame::fold(Value value) {
  if (is_float(value.dtype()) || value.made_by(ops::kConstant)) return value;
  const std::optional<Shape> known = contents_.integers(value);
  if (!known) return value;
  if (!is_static(*known)) return builder_.cast(builder_.dims(*known, value.shape()), value.dtype());
  return builder_.constant(Tensor::of_integers(value.dtype(), evaluate(value.shape()), evaluate(*known)));
}

Tensor Frame::static_tensor(Value value, std::string_view what) {
  if (value.size() == 0) return {value.dtype(), {0}};
  if (const std::optional<Tensor> tensor = contents_.constant(fold(value), kDemandBudget)) return *tensor;
  if (const std::optional<Shape> known = contents_.integers(value); known && is_static(*known)) {
    return Tensor::of_integers(value.dtype(), evaluate(value.shape()), evaluate(*known));
  }
  if (contents_.is_constant(value)) {
    throw OverLimit(fmt::format("{} is a constant whose making takes more than kiln's limit of {} elements",
                                what, kDemandBudget));
  }
  Tracer tracer;
  tracer.add(*this, value);
  tracer.demand(what);
}

i64 Frame::static_size(const Dim& size, std::string_view what) {
  if (size.is_static()) return size.value();
  Tracer tracer;
  tracer.add(*this, size);
  tracer.demand(what);
}

Shape Frame::sizes(Value value, i64 most) {
  Shape sizes = as_dims(value, {0, most});
  for (const Dim& size : sizes) {
    if (!contents_.sizes().is_non_negative(size))
      builder_.check(is_less_equal(0, size), "size {} is negative", {size});
  }
  return sizes;
}

Shape Frame::offsets(Value value) { return as_dims(value, {-kMaxExtent, kMaxExtent}); }

Shape Frame::as_dims(Value value, Bounds bounds) {
  at_most(kMostParts, static_size(value.size(), "the number of sizes"), "the number of sizes");
  value = builder_.cast(value, DType::I64);
  if (const auto tensor = contents_.constant(value, kDemandBudget)) return to_shape(tensor->to_integers());

  const auto place_of = [](const Element& element) {
    return Place{element.source.node->id, {element.source.index, element.position}};
  };
  const std::vector<Element> elements = contents_.elements(value);
  std::vector<Place> places;
  std::vector<Value> unbound;
  for (const Element& element : elements) {
    if (element.known || std::ranges::count(places, place_of(element)) > 0) continue;
    const auto earlier = bound_.find(place_of(element));
    if (earlier != bound_.end() && earlier->second.bounds().low >= bounds.low) continue;
    const Value flat = builder_.reshape(element.source, {element.source.size()});
    unbound.push_back(builder_.cast(builder_.slice_axis(flat, 0, element.position, 1), DType::I64));
    places.push_back(place_of(element));
  }
  if (!unbound.empty()) {
    const Value all = builder_.concat(unbound, 0);
    const Shape symbols =
        builder_.bind(bounds.low < 0 ? builder_.clamp(all, bounds.low, bounds.high) : all, bounds);
    for (std::size_t i = 0; i < places.size(); ++i) bound_[places[i]] = symbols[i];
  }
  Shape dims;
  for (const Element& element : elements) {
    dims.push_back(element.known ? element.known->numerator : bound_.at(place_of(element)));
  }
  return dims;
}

}  // namespace kiln::network
